package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/netip"
	"net/url"
	"time"
)

// errorTrailer carries what ended a list of flows early.
const errorTrailer = "Lbd-Error"

// Tier is the part of lbd that holds a flow.
type Tier string

// The tiers.
const (
	TierL4 Tier = "l4"
	TierL7 Tier = "l7"
)

// Flow is an open connection. `lbd flows --json` prints it, so its JSON names are a contract.
type Flow struct {
	Service  string         `json:"service"`
	Tier     Tier           `json:"tier"`
	Protocol string         `json:"protocol"`
	Client   netip.AddrPort `json:"client"`
	Listen   netip.AddrPort `json:"listen"`
	// Backends has one at L4. At L7 it has those that the client is kept on or has
	// a request open on.
	Backends []FlowBackend `json:"backends"`
	// Proxied is true when it passes through the lbd process, and ends with it.
	Proxied bool `json:"proxied"`
	// Copy is true when another node carries it.
	Copy bool `json:"copy"`
	// OneShot is true for a UDP flow in the kernel that has had a single exchange, and so gives way to a new flow.
	OneShot bool `json:"oneShot,omitempty"`

	// HalfOpen and IdleSeconds are known at L4 alone, Since and Requests at L7.
	HalfOpen    bool      `json:"halfOpen,omitempty"`
	IdleSeconds *float64  `json:"idleSeconds,omitempty"`
	Since       time.Time `json:"since,omitzero"`
	Requests    *int      `json:"requests,omitempty"`
}

// FlowBackend is where a flow goes. Its name is its address if it has left the pool.
type FlowBackend struct {
	Pool    string         `json:"pool"`
	Name    string         `json:"name"`
	Address netip.AddrPort `json:"address"`
}

// serveFlows writes one flow a line, as fast as the client reads.
func serveFlows(d Daemon, w http.ResponseWriter, r *http.Request) {
	flows, err := d.Flows(r.URL.Query().Get("service"))
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	takeTime(w) // the reader may be a pager
	w.Header().Set("Trailer", errorTrailer)
	out := bufio.NewWriterSize(w, 64<<10)
	defer out.Flush()
	encoder := json.NewEncoder(out)
	for flow, err := range flows {
		if err == nil {
			err = encoder.Encode(flow)
		}
		if err != nil {
			w.Header().Set(errorTrailer, err.Error())
			return
		}
	}
}

// Flows yields those of a service, or with an empty name of all. An error comes last.
func (c *Client) Flows(ctx context.Context, service string) iter.Seq2[Flow, error] {
	return func(yield func(Flow, error) bool) {
		if err := c.readFlows(ctx, service, func(f Flow) bool { return yield(f, nil) }); err != nil {
			yield(Flow{}, err)
		}
	}
}

func (c *Client) readFlows(ctx context.Context, service string, see func(Flow) bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(patience, func() { cancel(context.DeadlineExceeded) })
	defer watchdog.Stop()
	resp, err := c.send(ctx, "GET /flows?service="+url.QueryEscape(service), nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()

	decoder := json.NewDecoder(bufio.NewReaderSize(patientReader{resp.Body, watchdog}, 64<<10))
	for {
		var flow Flow
		switch err := decoder.Decode(&flow); {
		case errors.Is(err, io.EOF) && resp.Trailer.Get(errorTrailer) != "":
			return errors.New("the list of flows is incomplete: " + resp.Trailer.Get(errorTrailer))
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("the list of flows is incomplete: %w", c.explain(err))
		case !see(flow):
			return nil
		}
	}
}

// patientReader runs a watchdog only while it waits for lbd, and not for its own reader.
type patientReader struct {
	io.Reader
	watchdog *time.Timer
}

func (r patientReader) Read(p []byte) (int, error) {
	r.watchdog.Reset(patience)
	defer r.watchdog.Stop()
	return r.Reader.Read(p)
}
