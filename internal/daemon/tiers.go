package daemon

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"net/netip"
	"sync"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// dataPath is the part of [l4.Balancer] that a controller drives.
type dataPath interface {
	Apply([]l4.Service) error
	Attract(bool)
	Sync(*l4.SyncOptions) error
	Joined() bool
	SetServing(bool)
	Backends(l4.Protocol, netip.AddrPort) []l4.Backend
	Stats() (l4.Stats, error)
	SparePorts() (l4.SparePorts, error)
	RefusesUDP(ctx context.Context, listen, backend netip.AddrPort) (bool, error)
	Flows(service string) iter.Seq2[l4.Flow, error]
	Rebalance(context.Context, string, l4.RebalanceOptions) ([]l4.Shift, error)
}

// httpProxy is the part of [l7.Proxy] that a controller drives.
type httpProxy interface {
	Apply(l7.Config) error
	Start(service string, conn net.Conn, done func())
	Stats() l7.Stats
	Loads(pools ...string) []l7.BackendStats
	Memory() l7.MemoryStats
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
	own := p
	own.ingress = ingressPlan{} // any translation is acceptable
	if err := rehearse(own.forL7()); err != nil {
		return err
	}
	// A new service's first connections wait until the proxy knows it.
	known := make(chan struct{})
	defer close(known)
	err := t.path.Apply(p.forL4(func(service string, conn net.Conn, done func()) {
		select {
		case <-known:
			t.proxy.Start(service, conn, done)
		default:
			go func() {
				<-known
				t.proxy.Start(service, conn, done)
			}()
		}
	}))
	if err != nil {
		return err
	}
	return t.proxy.Apply(p.forL7())
}

// rehearse applies cfg to a proxy that has no clients, and so dials nobody.
func rehearse(cfg l7.Config) error {
	standIn := l7.New(l7.Options{})
	defer standIn.Close()
	return standIn.Apply(cfg)
}

// news says which tiers lag behind a plan.
type news struct{ l4, l7 bool }

// update passes on new states. Neither trouble nor a long list in one tier holds back the other.
func (t tiers) update(p plan, n news) error {
	var forL4, forL7 error
	var updating sync.WaitGroup
	if n.l7 {
		updating.Go(func() { forL7 = t.updateL7(p) })
	}
	if n.l4 {
		forL4 = t.path.Apply(p.forL4(t.proxy.Start))
	}
	updating.Wait()
	return errors.Join(forL7, forL4)
}

func (t tiers) updateL7(p plan) error {
	if err := t.proxy.Apply(p.forL7()); !errors.Is(err, l7.ErrClosed) {
		return err
	}
	return nil // it is the first to finish a shutdown
}

// read takes the data path's counters, and joins them with the proxy's.
func (t tiers) read(proxy l7.Stats) (reading, error) {
	stats, err := t.path.Stats()
	if err != nil {
		return reading{}, fmt.Errorf("read the data path's counters: %w", err)
	}
	return newReading(stats, proxy), nil
}
