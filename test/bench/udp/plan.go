package main

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/gauge"
	"github.com/lbd/lbd/test/internal/subject"
)

const mostClients = 250

var (
	listenAddress  = netip.MustParseAddrPort("10.1.0.100:53")
	backendAddress = netip.MustParseAddrPort("10.2.0.2:53")
)

// clientAddress returns one of those that the client's host holds, counted from 0.
func clientAddress(number int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 3, 0, byte(number + 1)})
}

// plan is what the flags ask for.
type plan struct {
	lbd, hook               string
	rate, sessions, clients int
	length                  time.Duration
}

type report struct {
	plan
	sent, lost, survivors int
	// took is longer than length if the machine could not keep the rate up.
	took, cpu time.Duration
	resident  int
	drops     map[string]uint64
}

func (r *report) String() string {
	return fmt.Sprintf(`| Hook | Queries | A second | Lost | Idle sessions kept | lbd's CPU time | lbd's memory | Drops |
|---|--:|--:|--:|--:|--:|--:|---|
| %s | %d | %.0f | %d | %d of %d | %.1f s | %d MiB | %v |
`, r.hook, r.sent, float64(r.sent)/r.took.Seconds(), r.lost, r.survivors, r.sessions, r.cpu.Seconds(), r.resident>>20, r.drops)
}

func (p plan) run(ctx context.Context) (*report, error) {
	dir, err := os.MkdirTemp("", "bench-udp")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	network := lab.New()
	defer network.Close()
	client, node, backend := network.Host("client"), network.Host("node"), network.Host("backend")
	front, back := network.Segment("front"), network.Segment("back")
	front.Join(client, "eth0", "10.1.0.2/24")
	front.Join(node, "eth0", "10.1.0.1/24")
	back.Join(node, "eth1", "10.2.0.1/24")
	back.Join(backend, "eth0", backendAddress.Addr().String()+"/24")
	node.AddRoute("10.3.0.0/24", "10.1.0.2")
	for number := range p.clients {
		client.HoldVIP(clientAddress(number).String())
	}
	if err := network.Err(); err != nil {
		return nil, fmt.Errorf("build the network, which needs root: %w", err)
	}

	server, err := serve(backend)
	if err != nil {
		return nil, err
	}
	defer server.Close()
	// The idle timeout is the default, unless the longer sessions need more to outlast the run.
	daemon, err := subject.StartAt(ctx, p.hook, node, p.lbd, dir, fmt.Sprintf(`
services: [{name: dns, listen: %q, protocol: udp, pool: dns, forward: nat, idleTimeout: %v}]
pools: [{name: dns, backends: [{address: %q}]}]
`, listenAddress, max(p.length+2*queryTimeout, time.Minute), backendAddress))
	if err != nil {
		return nil, err
	}
	r := &report{plan: p}
	if err := client.Do(func() error { return r.measure(ctx, daemon) }); err != nil {
		return nil, daemon.WithLog(err)
	}
	return r, nil
}

// measure runs in the client's network namespace.
func (r *report) measure(ctx context.Context, daemon *subject.LBD) error {
	sessions, err := openSessions(r.sessions)
	defer sessions.close()
	if err != nil {
		return err
	}
	if r.cpu, err = gauge.CPUDuring(daemon.Pid, func() error { return r.sendQueries(ctx) }); err != nil {
		return err
	}
	r.survivors = sessions.survivors()
	if r.resident, err = gauge.Resident(daemon.Pid); err != nil {
		return err
	}
	status, err := daemon.Admin.Status(ctx)
	if err != nil {
		return err
	}
	r.drops = status.Drops
	maps.DeleteFunc(r.drops, func(_ string, count uint64) bool { return count == 0 })
	return nil
}
