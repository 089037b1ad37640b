package l7_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

func perConnection(r *rig) { r.service.Balance = l7.PerConnection }

// crowd is clients that each have a connection of their own.
type crowd []*http.Client

func (r *rig) crowd(t *testing.T, n int) (c crowd) {
	for range n {
		c = append(c, r.front.client(t))
	}
	return c
}

// call makes a request from each, and counts them by backend.
func (c crowd) call(t *testing.T, r *rig) string {
	served := map[string]int{}
	for _, client := range c {
		a := fetch(client, r.request(http.MethodGet, "/", nil))
		must(t, a.err)
		served[a.body]++
	}
	return fmt.Sprint(served)
}

func TestRebalancingClients(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"h2":              func(t *testing.T) { clientsAreLevelled(t, h2) },
		"h1":              func(t *testing.T) { clientsAreLevelled(t, h1) },
		"that are idle":   idleClientsAreWaitedFor,
		"only on request": clientsAreLevelledOnRequest,
	})
}

func skewedRig(t *testing.T, front wire, rebalance bool) (*rig, crowd) {
	r := start(t, front, holdingPool(t, h2, 1, 0, 0), perConnection, func(r *rig) { r.service.GoAway.Rebalance = rebalance })
	clients := r.crowd(t, 12)
	equal(t, "at first", clients.call(t, r), "map[a:12]")
	r.weigh(1, 1, 1)
	return r, clients
}

func clientsAreLevelled(t *testing.T, front wire) {
	r, clients := skewedRig(t, front, true)
	eventually.True(t, frametest.Patience, "the clients are spread", func() bool {
		time.Sleep(eventInterval)
		return clients.call(t, r) == "map[a:4 b:4 c:4]"
	})
	time.Sleep(severalRounds)
	equal(t, "GOAWAYs", r.goAways(l7.GoAwayRebalance), 8)
}

func idleClientsAreWaitedFor(t *testing.T) {
	r, _ := skewedRig(t, h2, true)
	eventually.True(t, frametest.Patience, "eight are told", func() bool { return r.goAways(l7.GoAwayRebalance) >= 8 })
	time.Sleep(severalRounds)
	equal(t, "GOAWAYs", r.goAways(l7.GoAwayRebalance), 8)
}

func clientsAreLevelledOnRequest(t *testing.T) {
	r, clients := skewedRig(t, h2, false)
	time.Sleep(severalRounds)
	want := fmt.Sprint([]l7.Moves{{Pool: "p", From: r.pools[0].Backends[0].Address, Connections: 8}})
	equal(t, "the plan", fmt.Sprint(r.Rebalance("web", l7.RebalanceOptions{DryRun: true})), want)
	equal(t, "GOAWAYs before", r.goAways(l7.GoAwayRebalance), 0)
	equal(t, "the moves", fmt.Sprint(r.Rebalance("web", l7.RebalanceOptions{})), want)
	eventually.True(t, frametest.Patience, "the clients are spread", func() bool { return clients.call(t, r) == "map[a:4 b:4 c:4]" })
}

func TestAClientThatWasToldToGoDoesNotCount(t *testing.T) {
	r := start(t, h2, holdingPool(t, h2, 1, 0), perConnection)
	for range 4 {
		r.caller().watch()
	}
	r.weigh(1, 1)
	equal(t, "GOAWAYs", r.Rebalance("web", l7.RebalanceOptions{})[0].Connections, 2)
	equal(t, "new clients", r.crowd(t, 4).call(t, r), "map[a:1 b:3]")
	equal(t, "connections, those that linger included", r.loads(connections), "[5 3]")
}

func TestClientsListsEachConnection(t *testing.T) {
	r := start(t, h2, holdingPool(t, h2, 1))
	before, client := time.Now(), r.caller()
	client.watch()
	client.watch()
	all := r.Clients()
	if len(all) != 1 || all[0].Since.Before(before) {
		t.Fatalf("got %v", all)
	}
	c := all[0]
	equal(t, "the client", fmt.Sprintln(c.Service, c.Address, c.Local, c.Requests, c.Backends),
		fmt.Sprintln("web", client.Conn.LocalAddr(), r.address, 2, []l7.PoolBackend{{Pool: "p", Address: r.pools[0].Backends[0].Address}}))
	client.Conn.Close()
	eventually.True(t, frametest.Patience, "it is gone", func() bool { return len(r.Clients()) == 0 })
}
