package daemon

import (
	"net/netip"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
	"github.com/lbd/lbd/pkg/l4"
)

// datagramProbes sends empty datagrams to the UDP backends that are held out for refusing
// their clients' datagrams, to learn when they listen again. The backends of one host take
// turns, or its limit on ICMP errors would make a closed port look open.
type datagramProbes struct {
	mu sync.Mutex
	// hosts has an entry for each host that a goroutine serves.
	hosts map[netip.Addr][]datagramProbe
}

type datagramProbe func()

// set replaces the probes. A host's goroutine ends when its turn finds none.
func (d *datagramProbes) set(wanted map[netip.Addr][]datagramProbe) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for host := range wanted {
		if _, served := d.hosts[host]; !served {
			go d.serve(host)
		}
	}
	for host := range d.hosts {
		if wanted[host] == nil {
			wanted[host] = nil
		}
	}
	d.hosts = wanted
}

func (d *datagramProbes) serve(host netip.Addr) {
	for turn := 0; ; turn++ {
		next := d.next(host, turn)
		if next == nil {
			return
		}
		pause := time.After(probe.DatagramWait)
		next()
		<-pause
	}
}

func (d *datagramProbes) next(host netip.Addr, turn int) datagramProbe {
	d.mu.Lock()
	defer d.mu.Unlock()
	all := d.hosts[host]
	if len(all) == 0 {
		delete(d.hosts, host)
		return nil
	}
	return all[turn%len(all)]
}

// watchDatagrams makes the members of groups that refuse datagrams the ones that get datagram probes.
func (p *probes) watchDatagrams(groups []*group) {
	wanted := map[netip.Addr][]datagramProbe{}
	for _, g := range groups {
		for i := range g.snapshot.Backends {
			if b := &g.snapshot.Backends[i]; b.Refusing && !b.Removed {
				address, sources, report := b.Address, g.datagramSources(b.Address), p.reportTo(g.config.Name, nil)
				wanted[address.Addr()] = append(wanted[address.Addr()], func() { report(probe.Datagram(address, sources)) })
			}
		}
	}
	p.datagrams.set(wanted)
}

// datagramSources returns the addresses from which a member gets its clients' datagrams.
func (g *group) datagramSources(address netip.AddrPort) (sources []probe.Source) {
	var paths []pool.Path
	for i := range g.services {
		if s := &g.services[i]; s.Protocol == l4.UDP {
			paths = append(paths, g.path(s, address))
		}
	}
	for _, addr := range origins(paths) {
		sources = append(sources, g.sources.to(address, addr))
	}
	return sources
}
