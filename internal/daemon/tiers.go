package daemon

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// dataPath is the part of [l4.Balancer] that a controller drives.
type dataPath interface {
	Apply([]l4.Service) error
	Attract(bool)
	Sync(*l4.SyncOptions) error
	Joined() bool
	Backends(l4.Protocol, netip.AddrPort) []l4.Backend
	Stats() (l4.Stats, error)
	Flows(service string) iter.Seq2[l4.Flow, error]
	Rebalance(context.Context, string, l4.RebalanceOptions) ([]l4.Shift, error)
}

// httpProxy is the part of [l7.Proxy] that a controller drives.
type httpProxy interface {
	Apply(l7.Config) error
	Serve(service string, conn net.Conn)
	Stats() l7.Stats
	Clients() []l7.ClientStats
	Rebalance(string, l7.RebalanceOptions) []l7.Moves
}

// tiers gives one plan to both tiers.
type tiers struct {
	path  dataPath
	proxy httpProxy
}

// replace puts a new config's plan in force in both tiers, or in neither.
//
// Neither tier can be rolled back, since it ends the connections of what it no
// longer has. The proxy refuses a config only for what that says, which can be
// rehearsed; the data path also depends on the host, so it changes first.
func (t tiers) replace(p plan) error {
	forL7 := p.forL7()
	if err := rehearse(forL7); err != nil {
		return err
	}
	// A new service's first connections wait until the proxy knows it.
	known := make(chan struct{})
	defer close(known)
	err := t.path.Apply(p.forL4(func(service string, conn net.Conn) {
		<-known
		t.proxy.Serve(service, conn)
	}))
	if err != nil {
		return err
	}
	return t.proxy.Apply(forL7)
}

// rehearse applies cfg to a proxy that has no clients, and so dials nobody.
func rehearse(cfg l7.Config) error {
	standIn := l7.New(l7.Options{})
	defer standIn.Close()
	return standIn.Apply(cfg)
}

// update passes on new states. Trouble in one tier does not hold back the other.
func (t tiers) update(p plan) error {
	err := t.proxy.Apply(p.forL7())
	if errors.Is(err, l7.ErrClosed) {
		err = nil // it is the first to finish a shutdown
	}
	return errors.Join(err, t.path.Apply(p.forL4(t.proxy.Serve)))
}

func (t tiers) read() (reading, error) {
	stats, err := t.path.Stats()
	if err != nil {
		return reading{}, fmt.Errorf("read the data path's counters: %w", err)
	}
	return newReading(stats, t.proxy.Stats()), nil
}
