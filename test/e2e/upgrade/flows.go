package upgrade

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// flow is a client's end of a TCP connection or of a UDP session.
type flow interface {
	// Ping fails if the flow has been lost.
	Ping() error
	LocalAddr() net.Addr
	Close() error
}

// flowKind is a service to open flows to. Its IPv4 and IPv6 addresses are used in turn.
type flowKind struct {
	rig      *rig.Rig
	name     string
	protocol l4.Protocol
	ip       string
}

func (k flowKind) open(turn int) (flow, error) {
	ip := []string{k.ip, rig.IPv6Of(k.ip)}[turn%2]
	if k.protocol == l4.TCP {
		return k.rig.DialAt(ip)
	}
	socket, err := k.rig.Client.Dial(context.Background(), "udp", net.JoinHostPort(ip, rig.EchoPort))
	if err != nil {
		return nil, err
	}
	// Only a session with a second datagram is sure to be kept, and is copied to peers.
	f := &rig.UDPFlow{Conn: socket}
	if err := errors.Join(f.Ping(), f.Ping()); err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return f, nil
}

// flowSet is the open flows of one kind.
type flowSet struct {
	flowKind
	flows  []flow
	opened int
}

// openFlows returns n flows of each kind, which close when the test ends.
func openFlows(t *testing.T, n int, kinds ...flowKind) flowSets {
	t.Helper()
	var sets flowSets
	for _, kind := range kinds {
		sets = append(sets, &flowSet{flowKind: kind})
	}
	t.Cleanup(sets.close)
	rig.Check(t, sets.each(func(_ int, set *flowSet) error {
		for range n {
			if err := set.add(); err != nil {
				return err
			}
		}
		return nil
	}))
	return sets
}

func (s *flowSet) add() error {
	s.opened++
	f, err := s.open(s.opened)
	if err != nil {
		return fmt.Errorf("new flow %d: %w", s.opened, err)
	}
	s.flows = append(s.flows, f)
	return nil
}

type flowSets []*flowSet

// each runs f for all sets at once.
func (sets flowSets) each(f func(int, *flowSet) error) error {
	var all errgroup.Group
	for i, set := range sets {
		all.Go(func() error {
			if err := f(i, set); err != nil {
				return fmt.Errorf("%s: %w", set.name, err)
			}
			return nil
		})
	}
	return all.Wait()
}

func (sets flowSets) close() {
	for _, set := range sets {
		for _, f := range set.flows {
			f.Close()
		}
	}
}

func (sets flowSets) String() string {
	var parts []string
	for _, set := range sets {
		parts = append(parts, fmt.Sprint(len(set.flows), " ", set.name))
	}
	return strings.Join(parts, ", ")
}

func (sets flowSets) expectAlive(t *testing.T, after string) {
	t.Helper()
	err := sets.each(func(_ int, set *flowSet) error {
		for i, f := range set.flows {
			if err := f.Ping(); err != nil {
				return fmt.Errorf("number %d of %d: %w", i+1, len(set.flows), err)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatalf("after %s, %v", after, err)
	}
}

// underLoad runs action while the first flows of each set are busy, the rest are idle,
// and new ones open. It fails if any of them loses a datagram, or is lost by the end.
func (sets flowSets) underLoad(t *testing.T, what string, action func()) {
	t.Helper()
	const (
		busy     = 100
		pause    = 5 * time.Millisecond
		mostKept = 1000 // The process has only so many descriptors.
	)
	added := make(flowSets, len(sets))
	for i, set := range sets {
		added[i] = &flowSet{flowKind: set.flowKind}
	}
	defer added.close()

	var stopped atomic.Bool
	done := make(chan error, 1)
	go func() {
		done <- sets.each(func(i int, set *flowSet) error {
			fresh := added[i]
			for turn := 0; !stopped.Load(); turn++ {
				if err := errors.Join(set.flows[turn%busy].Ping(), fresh.add()); err != nil {
					return err
				}
				if len(fresh.flows) > mostKept {
					if err := errors.Join(fresh.flows[0].Ping(), fresh.flows[0].Close()); err != nil {
						return err
					}
					fresh.flows = slices.Delete(fresh.flows, 0, 1)
				}
				time.Sleep(pause)
			}
			return nil
		})
	}()
	func() {
		defer func() {
			stopped.Store(true)
			if err := <-done; err != nil {
				t.Fatalf("during %s, %v", what, err)
			}
		}()
		action()
		rig.Sleep(t, 20*pause)
	}()
	sets.expectAlive(t, what)
	added.expectAlive(t, what+", of the flows that opened meanwhile")
	t.Logf("%s kept all flows, and those that opened meanwhile: %v", what, added)
}
