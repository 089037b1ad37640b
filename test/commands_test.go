package test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
)

func TestTheCommandsSeeTheKernelsFlowsAcrossARestart(t *testing.T) {
	t.Parallel()
	r, _ := serving(t, modes[1])
	all := r.open(30)
	its, others := all.split(t, "b3")

	if got := r.mustRun("drain", "pool/b3"); !strings.Contains(got, "pool/b3 is draining: 10 connections left; reset in") {
		t.Errorf("lbd drain says: %s", got)
	}
	check(t, r.lbd.Signal(syscall.SIGKILL))
	<-r.lbd.Done()
	r.startLBD()

	want, got := map[string]string{}, map[string]string{}
	for _, c := range all {
		want[c.LocalAddr().String()] = c.backend
	}
	var flows []admin.Flow
	check(t, json.Unmarshal([]byte(r.mustRun("flows", "service", "--json")), &flows))
	for _, f := range flows {
		if f.Tier == admin.TierL4 && !f.Proxied && f.Listen.String() == net.JoinHostPort(vip, echoPort) {
			got[f.Client.String()] = f.Backends[0].Name
		}
	}
	if !maps.Equal(got, want) || len(flows) != len(all) {
		t.Errorf("lbd flows has %v in %d flows, want %v", got, len(flows), want)
	}

	its.close()
	r.mustRun("drain", "pool/b3", "--wait")
	others.expectAlive(t, "the drain")
	r.expectNoResets()
}

func TestRebalanceTakesRoundsWhereClientsLandByHash(t *testing.T) {
	t.Parallel()
	r, _ := serving(t, modes[3])
	r.mustRun("drain", "pool/b3")
	all := r.open(90)
	r.mustRun("undrain", "pool/b3")

	var mu sync.Mutex
	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	spread := all.spread()
	for _, c := range all {
		clients.Go(func() {
			for c != nil {
				next := r.redial(c)
				mu.Lock()
				if next != nil {
					spread[c.backend]--
					spread[next.backend]++
				}
				c = next
				mu.Unlock()
			}
		})
	}
	t.Log(r.mustRun("rebalance", "service", "--reset"))

	// One round would leave some 41 on the busiest. Chance may keep the rounds a little short of 33.
	eventually.Succeeds(t, patience, func() error {
		mu.Lock()
		defer mu.Unlock()
		if max(spread["b1"], spread["b2"], spread["b3"]) > 35 {
			return fmt.Errorf("the clients are at %v", spread)
		}
		return nil
	})
}

// redial sends nothing until c is reset, and then connects again. It returns nil at the test's end.
func (r *rig) redial(c *conn) *conn {
	defer c.Close()
	_ = c.SetDeadline(time.Time{}) // fails only if closed already
	defer context.AfterFunc(r.t.Context(), func() { c.Close() })()
	if _, err := c.reader.ReadByte(); !errors.Is(err, syscall.ECONNRESET) {
		return nil
	}
	next, err := r.dial()
	if err != nil {
		r.t.Error(err)
	}
	return next
}
