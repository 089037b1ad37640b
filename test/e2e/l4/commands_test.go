package l4

import (
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestTheCommandsSeeTheKernelsFlowsAcrossARestart(t *testing.T) {
	rig.Parallel(t)
	r, _ := rig.Serving(t, rig.Modes[1])
	all := r.Open(30)
	its, others := all.Split(t, "b3")

	if got := r.MustRun("drain", "pool/b3"); !strings.Contains(got, "pool/b3 is draining: 10 connections left; reset in") {
		t.Errorf("lbd drain says: %s", got)
	}
	rig.Check(t, r.LBD.Signal(syscall.SIGKILL))
	<-r.LBD.Done()
	r.StartLBD()

	want, got := map[string]string{}, map[string]string{}
	for _, c := range all {
		want[c.LocalAddr().String()] = c.Backend
	}
	var flows []admin.Flow
	rig.Check(t, json.Unmarshal([]byte(r.MustRun("flows", "service", "--json")), &flows))
	for _, f := range flows {
		if f.Tier == admin.TierL4 && !f.Proxied && f.Listen.String() == net.JoinHostPort(rig.VIP, rig.EchoPort) {
			got[f.Client.String()] = f.Backends[0].Name
		}
	}
	if !maps.Equal(got, want) || len(flows) != len(all) {
		t.Errorf("lbd flows has %v in %d flows, want %v", got, len(flows), want)
	}

	its.Close()
	r.MustRun("drain", "pool/b3", "--wait")
	others.ExpectAlive(t, "the drain")
	r.ExpectNoResets()
}

func TestRebalanceTakesRoundsWhereClientsLandByHash(t *testing.T) {
	rig.Parallel(t)
	r, _ := rig.Serving(t, rig.Modes[3])
	r.MustRun("drain", "pool/b3")
	all := r.Open(90)
	r.MustRun("undrain", "pool/b3")

	var mu sync.Mutex
	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	spread := all.Spread()
	for _, c := range all {
		clients.Go(func() {
			for c != nil {
				next := r.Redial(c)
				mu.Lock()
				if next != nil {
					spread[c.Backend]--
					spread[next.Backend]++
				}
				c = next
				mu.Unlock()
			}
		})
	}
	t.Log(r.MustRun("rebalance", "service", "--reset"))

	// One round would leave some 41 on the busiest. Chance may keep the rounds a little short of 33.
	eventually.Succeeds(t, rig.Patience, func() error {
		mu.Lock()
		defer mu.Unlock()
		if max(spread["b1"], spread["b2"], spread["b3"]) > 35 {
			return fmt.Errorf("the clients are at %v", spread)
		}
		return nil
	})
}
