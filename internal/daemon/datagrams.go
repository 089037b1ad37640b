package daemon

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
	"github.com/lbd/lbd/pkg/l4"
)

// datagramProbes sends empty datagrams to the UDP backends that are held out for refusing
// their clients' datagrams, to learn when they listen again, and to removed ones whose refusals
// bypass lbd. The backends of one host take turns, or its limit on ICMP errors would make a
// closed port look open.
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

// watchDatagrams starts and stops the datagram probes of the members of groups.
func (p *probes) watchDatagrams(groups []*group) {
	wanted := map[netip.Addr][]datagramProbe{}
	for _, g := range groups {
		for i := range g.snapshot.Backends {
			if send := p.datagramProbeOf(g, &g.snapshot.Backends[i]); send != nil {
				host := g.snapshot.Backends[i].Address.Addr()
				report := p.reportTo(g.config.Name, nil)
				wanted[host] = append(wanted[host], func() { report(send()) })
			}
		}
	}
	p.datagrams.set(wanted)
}

// datagramProbeOf returns nil for a member that needs none.
func (p *probes) datagramProbeOf(g *group, b *pool.Backend) func() pool.Probe {
	switch address := b.Address; {
	case b.Refusing && !b.Removed:
		sources := g.datagramSources(address)
		return func() pool.Probe { return probe.Datagram(address, sources) }
	case b.Removed && !b.Refusing:
		if listens := g.directListens(address); len(listens) > 0 {
			return func() pool.Probe { return p.askDirectly(address, listens) }
		}
	}
	return nil
}

// directListens returns the UDP listen addresses whose replies from a removed member bypass lbd.
func (g *group) directListens(address netip.AddrPort) (listens []netip.AddrPort) {
	for i := range g.services {
		if s := &g.services[i]; s.Protocol == l4.UDP && repliesBypass(s) && g.lingering[target{s.Name, address}] {
			listens = append(listens, s.Listen...)
		}
	}
	return slices.DeleteFunc(listens, func(listen netip.AddrPort) bool { return listen.Addr().Is4() != address.Addr().Is4() })
}

// askDirectly reports a refusal if the backend refuses datagrams for all of listens.
func (p *probes) askDirectly(backend netip.AddrPort, listens []netip.AddrPort) pool.Probe {
	report := pool.Probe{Address: backend, Datagram: true, Outcome: pool.Refused, Started: time.Now()}
	ctx, cancel := context.WithTimeout(context.Background(), probe.DatagramWait)
	defer cancel()
	for _, listen := range listens {
		switch refused, err := p.path.RefusesUDP(ctx, listen, backend); {
		case err != nil:
			report.Outcome, report.Detail = pool.Unsent, "cannot probe: "+err.Error()
			return report
		case !refused:
			report.Outcome = pool.Passed
			return report
		}
	}
	return report
}

// datagramSources returns the addresses from which a member gets its clients' datagrams.
func (g *group) datagramSources(address netip.AddrPort) (sources []probe.Source) {
	var paths []pool.Path
	for i := range g.services {
		if s := &g.services[i]; s.Protocol == l4.UDP {
			paths = append(paths, g.path(s, address))
		}
	}
	for _, addr := range sourceAddresses(paths) {
		sources = append(sources, g.sources.to(address, addr))
	}
	return sources
}
