package daemon

import (
	"net/netip"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube/ingress"
	"github.com/lbd/lbd/internal/model"
)

// layout indexes a config's services, so that no question about one pool or one
// endpoint goes through them all.
type layout struct {
	// users holds the services that name each pool.
	users map[string][]model.Service
	// listeners holds the name of a service for each listen address.
	listeners map[netip.AddrPort]string
	classes   ingress.Classes
}

func newLayout(cfg *config.Config) layout {
	l := layout{users: map[string][]model.Service{}, listeners: map[netip.AddrPort]string{}, classes: ingressClasses(cfg)}
	for _, s := range cfg.Services {
		for _, name := range s.Pools() {
			l.users[name] = append(l.users[name], s)
		}
		for _, listen := range s.Listen {
			l.listeners[listen] = s.Name
		}
	}
	return l
}

// ingressClasses returns the config's classes. Clients have the families of the listen
// addresses, or either if a trusted proxy passes their requests on.
func ingressClasses(cfg *config.Config) ingress.Classes {
	classes := ingress.Classes{}
	for _, s := range cfg.Services {
		class := s.IngressClass()
		if class == "" {
			continue
		}
		for _, listen := range s.Listen {
			classes[class] |= ingress.FamilyOf(listen.Addr())
		}
		if len(s.L7.TrustedProxies) > 0 {
			classes[class] = ingress.DualStack
		}
	}
	return classes
}

// wildcardOver names the service, if any, that listens on every address of this node
// with the family and the port of address.
func (l layout) wildcardOver(address netip.AddrPort) string {
	wildcard := netip.IPv6Unspecified()
	if address.Addr().Is4() {
		wildcard = netip.IPv4Unspecified()
	}
	return l.listeners[netip.AddrPortFrom(wildcard, address.Port())]
}
