package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/subject"
)

const (
	poolSize    = 10
	backendPort = 8080
	// drainable is how many members of each pool are kept for drains. The others may fail probes.
	drainable = 2
)

// backend is one member of one service's pool.
type backend struct{ service, member int }

func (b backend) pool() string { return fmt.Sprint("pool-", b.service) }

func (b backend) address() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{172, 16 + byte(b.service>>8), byte(b.service), 1 + byte(b.member)}), backendPort)
}

func backendAt(address netip.AddrPort) backend {
	ip := address.Addr().As4()
	return backend{int(ip[1]-16)<<8 | int(ip[2]), int(ip[3] - 1)}
}

// site is a node, and a gateway that answers for every backend. So the node has one
// neighbour: the kernel's table is the whole machine's, and by default holds 1,024.
type site struct {
	plan
	node        *lab.Host
	probeServer *probeServer
	daemon      *subject.LBD
	tables      *tables
}

func (s *site) build(l *lab.Lab) error {
	node, gateway, lan := l.Host("node"), l.Host("gateway"), l.Segment("lan")
	lan.Join(node, "eth0", "10.0.0.1/16")
	lan.Join(gateway, "eth0", "10.0.0.2/16")
	node.AddRoute("0.0.0.0/0", "10.0.0.2")
	err := gateway.Do(func() error {
		const loopback = 1
		backends := &net.IPNet{IP: net.IPv4(172, 16, 0, 0), Mask: net.CIDRMask(12, 32)}
		return netlink.RouteAdd(&netlink.Route{
			Dst: backends, LinkIndex: loopback, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST,
		})
	})
	if err != nil {
		return fmt.Errorf("build the network, which needs root: %w", err)
	}
	s.node = node
	s.probeServer, err = openProbeServer(gateway)
	return err
}

func (s *site) startLBD(ctx context.Context, dir string) (err error) {
	if s.daemon, err = subject.Start(ctx, s.node, s.lbd, dir, s.config()); err != nil {
		return err
	}
	s.tables, err = openTables(s.daemon.PinDir)
	return err
}

func (s *site) close() {
	if s.tables != nil {
		s.tables.close()
	}
	if s.probeServer != nil {
		s.probeServer.close()
	}
}

// config gives each service an address and a pool of its own.
func (p plan) config() string {
	var services, pools strings.Builder
	for i := range p.services {
		name := backend{service: i}.pool()
		fmt.Fprintf(&services, "  - {name: service-%d, listen: \"10.0.%d.%d:80\", pool: %s}\n", i, 1+i/250, 1+i%250, name)
		fmt.Fprintf(&pools, "  - name: %s\n    health: {interval: %v, timeout: %v, downAfter: %v}\n    backends:\n",
			name, p.interval, max(5*p.interval, leastTimeout), max(6*p.interval, leastTimeout))
		for j := range poolSize {
			fmt.Fprintf(&pools, "      - {address: %q}\n", backend{i, j}.address())
		}
	}
	return "services:\n" + services.String() + "pools:\n" + pools.String()
}
