package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// fewPorts is the number of NAT ports for each backend below which doctor warns.
	fewPorts = 1000
	// usualEphemeral is the kernel's default for net.ipv4.ip_local_port_range.
	usualEphemeral = "32768 60999"
	morePorts      = "Widen node.natPorts, or give the service more source addresses."
)

func checkNATPorts(_ context.Context, e *environment) (found []finding) {
	if found = problemsFromError(e.placement.NATErr); len(found) > 0 {
		ephemeral := strings.Join(strings.Fields(sysctl("net/ipv4/ip_local_port_range")), " ")
		if len(e.Node.NATPorts) == 0 && ephemeral != usualEphemeral {
			found[0] = found[0].fixedBy(strings.TrimSuffix(found[0].fix, ".")+":", "sysctl -w net.ipv4.ip_local_port_range="+shellQuote(usualEphemeral))
		}
		return found
	}

	least := 0
	for _, s := range e.Services {
		if !e.forwards(s, l4.NAT) {
			continue
		}
		for _, listen := range s.Listen {
			capacity := e.natCapacity(s, listen.Addr())
			if least == 0 || capacity < least {
				least = capacity
			}
			if capacity < fewPorts {
				found = append(found, warning("each backend can have only %s", count(capacity, "connection")).about("service "+s.Name).fixedBy(morePorts))
			}
		}
		found = append(found, e.checkPortUse(s)...)
	}
	if least == 0 {
		return nil
	}
	return orElse(found, fine("room for %d connections to each backend", least))
}

// natCapacity is how many connections the service can have to a backend of addr's family.
func (e *environment) natCapacity(s model.Service, addr netip.Addr) int {
	sources := 0
	for _, source := range s.Sources {
		if source.Is4() == addr.Is4() {
			sources++
		}
	}
	return e.placement.NATPorts * max(sources, 1)
}

func (e *environment) checkPortUse(s model.Service) (found []finding) {
	for _, running := range e.status.Services {
		if running.Name != s.Name {
			continue
		}
		for _, b := range running.Backends {
			evictable := func() int { return e.evictable().forwarded[model.ServiceBackend{Service: s.Name, Address: b.Address}] }
			if capacity := e.natCapacity(s, b.Address.Addr()); isNearlyFull(b.Connections-b.Proxied, capacity, evictable) {
				found = append(found, warning("at least %d%% of its %d ports are in use", nearlyFull, capacity).
					about(fmt.Sprintf("%s/%s", b.Pool, b.Name)).fixedBy(morePorts))
			}
		}
	}
	return found
}
