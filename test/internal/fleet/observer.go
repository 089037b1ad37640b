package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/lab"
)

const (
	// patience bounds a request, as the apiserver does.
	patience = time.Minute
	// dialTimeout leaves room for three retransmissions of a SYN.
	dialTimeout = 10 * time.Second
)

// observer sits between client-go and the network, and records every request and connection.
type observer struct {
	host *lab.Host

	mu    sync.Mutex
	conns []net.Conn
	// record has the parts of a report that concern requests.
	record Report
}

// call is a request as client-go's user sees it, with all its tries. The
// observer's mutex guards it.
type call struct {
	client string
	// watch is nil for other requests.
	watch *watchHooks

	failure  error
	deferred []Deferral
}

type watchHooks struct {
	accepted func(answer)
	ended    func(error)
}

// answer says where a response came from.
type answer struct{ peer, auditID string }

type callKey struct{}

// call makes a request that is not a watch.
func (w *observer) call(ctx context.Context, client string, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return w.observe(ctx, &call{client: client}, request)
}

func (w *observer) observe(ctx context.Context, c *call, request func(context.Context) error) error {
	began := time.Now()
	err := request(context.WithValue(ctx, callKey{}, c))
	took := time.Since(began)
	if abandoned(ctx) {
		return err
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.record.Requests++
	w.record.LongestStall = max(w.record.LongestStall, took)
	for _, d := range c.deferred {
		d.Stall = took
		w.record.Deferred = append(w.record.Deferred, d)
	}
	if c.failure == nil {
		c.failure = err
	}
	if c.failure != nil {
		w.record.Failed = append(w.record.Failed, Failure{Client: c.client, At: began, Err: c.failure, Surfaced: err != nil})
	}
	return err
}

// abandoned reports whether a request was cancelled by the fleet's closing, as opposed to timing out.
func abandoned(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

func (w *observer) change(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *observer) fail(c *call, request *http.Request, err error) {
	w.change(func() {
		if c.failure == nil {
			c.failure = fmt.Errorf("%s %s: %w", request.Method, request.URL.RequestURI(), err)
		}
	})
}

func (w *observer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	limited, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := w.host.Dial(limited, network, address)
	w.change(func() {
		if err == nil {
			w.conns = append(w.conns, conn)
			w.record.Connections++
		} else if !abandoned(ctx) {
			w.record.FailedDials = append(w.record.FailedDials, err)
		}
	})
	return conn, err
}

func (w *observer) hangUp() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		conn.Close()
	}
	w.conns = nil
}

func (w *observer) wrap(next http.RoundTripper) http.RoundTripper { return transport{w, next} }

type transport struct {
	*observer
	next http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	c := request.Context().Value(callKey{}).(*call)
	t.change(func() { t.record.Tries++ })
	response, err := t.next.RoundTrip(request)
	if err != nil {
		t.fail(c, request, err)
		return nil, err
	}

	from := answer{auditID: response.Header.Get("Audit-Id")}
	if response.TLS != nil && len(response.TLS.PeerCertificates[0].DNSNames) > 0 {
		from.peer = response.TLS.PeerCertificates[0].DNSNames[0]
	}
	switch {
	case response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") != "":
		t.change(func() { c.deferred = append(c.deferred, Deferral{Client: c.client, At: time.Now(), Peer: from.peer}) })
	case response.StatusCode >= http.StatusMultipleChoices:
		t.fail(c, request, fmt.Errorf("%s answered %s: %q", from.peer, response.Status, peek(response)))
	case c.watch != nil:
		c.watch.accepted(from)
		response.Body = newBody(request.Context(), response.Body, framingOf(response), c.watch.ended)
	default:
		response.Body = newBody(request.Context(), response.Body, nil, func(err error) {
			if err != nil {
				t.fail(c, request, fmt.Errorf("the answer from %s was cut: %w", from.peer, err))
			}
		})
	}
	return response, nil
}
