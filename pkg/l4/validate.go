package l4

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/maps"
)

// complete returns checked options with their defaults filled in.
func (o Options) complete() (Options, error) {
	o.Hook = cmp.Or(o.Hook, HookAuto)
	o.MaxFlows = cmp.Or(o.MaxFlows, 1<<20)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.Interfaces, o.NATPorts = slices.Clone(o.Interfaces), slices.Clone(o.NATPorts)

	for _, r := range o.NATPorts {
		if r.First == 0 || r.First > r.Last {
			return o, fmt.Errorf("NAT ports %d-%d: a range runs upwards, from port 1 or above", r.First, r.Last)
		}
	}
	return o, oneOf("hook", o.Hook, HookAuto, HookXDP, HookTC, HookUserspace)
}

func oneOf[T ~string](what string, value T, allowed ...T) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("unknown %s %q; use one of %q", what, value, allowed)
}

// completeServices returns checked copies with their defaults filled in.
func completeServices(services []Service, hook Hook) ([]Service, error) {
	completed := make([]Service, len(services))
	names, listeners := map[string]bool{}, map[maps.Listener]string{}

	var errs []error
	for i, s := range services {
		s = s.withDefaults()
		completed[i] = s
		if err := s.check(hook); err != nil {
			errs = append(errs, s.errorf("%w", err))
		} else {
			errs = append(errs, s.checkBackends())
		}
		if names[s.Name] {
			errs = append(errs, ServiceError{Service: s.Name, Err: fmt.Errorf("two services are named %q", s.Name)})
		}
		names[s.Name] = true

		for _, listen := range s.Listen {
			if other, taken := listeners[s.listener(listen)]; taken {
				errs = append(errs, s.errorf("%v is already a listen address of %q", listen, other).conflictWith(other))
			}
			listeners[s.listener(listen)] = s.Name
		}
	}

	for _, s := range completed {
		for _, backend := range slices.Concat(s.Backends, s.poolBackends()) {
			if other, loops := listeners[s.listener(backend.Address)]; loops {
				errs = append(errs, s.backendErrorf(backend.Address, "backend %v is a listen address of %q, so connections would loop", backend.Address, other).conflictWith(other))
			}
		}
	}
	if len(listeners) > limit.Frontends {
		errs = append(errs, fmt.Errorf("%d listen addresses; at most %d fit", len(listeners), limit.Frontends))
	}
	return completed, errors.Join(append(errs, checkModes(completed))...)
}

// checkModes returns an error if two services use one address with different VIP modes.
func checkModes(services []Service) error {
	first := map[netip.Addr]Service{}
	for _, s := range services {
		addrs := slices.Clone(s.Sources)
		for _, listen := range s.Listen {
			addrs = append(addrs, listen.Addr())
		}
		for _, addr := range addrs {
			if other, named := first[addr]; named && other.VIP != s.VIP && !addr.IsUnspecified() {
				return s.errorf("%v has vip: %s here and vip: %s in service %q; give both the same", addr, s.VIP, other.VIP, other.Name).conflictWith(other.Name)
			}
			first[addr] = s
		}
	}
	return nil
}

func (s Service) listener(address netip.AddrPort) maps.Listener {
	return maps.Listener{Address: address, UDP: s.Protocol == UDP}
}

func (s Service) withDefaults() Service {
	s.Protocol = cmp.Or(s.Protocol, TCP)
	s.Forward = cmp.Or(s.Forward, NAT)
	s.Balance = cmp.Or(s.Balance, Maglev)
	s.VIP = cmp.Or(s.VIP, VIPLocal)
	if s.Protocol == UDP {
		s.IdleTimeout = cmp.Or(s.IdleTimeout, time.Minute)
	}
	s.IdleTimeout = cmp.Or(s.IdleTimeout, 24*time.Hour)

	s.Listen, s.Sources, s.Backends = slices.Clone(s.Listen), slices.Clone(s.Sources), slices.Clone(s.Backends)
	s.Divert, s.Allow, s.Split = s.Divert.clone(), clientPrefixes(s.Allow), cloneSplit(s.Split)
	s.AcceptProxy, s.SNI, s.Pools = clientPrefixes(s.AcceptProxy), slices.Clone(s.SNI), clonePools(s.Pools)
	for i := range s.Listen {
		s.Listen[i] = unmap(s.Listen[i])
	}
	for i := range s.Sources {
		s.Sources[i] = s.Sources[i].Unmap()
	}
	for i := range s.Backends {
		s.Backends[i].Address = unmap(s.Backends[i].Address)
	}
	return s
}

func unmap(address netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(address.Addr().Unmap(), address.Port())
}

func (s Service) check(hook Hook) error {
	if err := cmp.Or(
		oneOf("protocol", s.Protocol, TCP, UDP),
		oneOf("forward", s.Forward, NAT, DSR, IPIP),
		oneOf("vip", s.VIP, VIPLocal, VIPExternal, VIPRouted, VIPElected),
		oneOf("balance", s.Balance, Maglev, LeastConn, LeastLoad, SourceHash),
		s.Divert.check(s.Protocol, hook),
		s.checkPreface(),
	); err != nil {
		return err
	}
	switch {
	case len(s.Listen) == 0:
		return errors.New("it has no listen address")
	case s.IdleTimeout < limit.MinIdleTimeout || s.IdleTimeout > limit.MaxIdleTimeout:
		return fmt.Errorf("idle timeout %v is not from %v to %v", s.IdleTimeout, limit.MinIdleTimeout, limit.MaxIdleTimeout)
	case hook == HookUserspace && (s.Forward != NAT || len(s.Sources) > 0):
		return errors.New("ipip, dsr and source addresses need the kernel; use another hook than userspace")
	case s.Forward != NAT && len(s.Sources) > 0:
		return fmt.Errorf("%s keeps the client's address; remove the source addresses, or use nat", s.Forward)
	}

	for _, listen := range s.Listen {
		wildcard := listen.Addr().IsUnspecified()
		if listen.Port() == 0 || !wildcard && !isHost(listen.Addr()) {
			return fmt.Errorf("cannot listen on %v; give one host's address, and a port", listen)
		}
		if s.VIP == VIPRouted && (wildcard || listen.Addr().IsLoopback()) {
			return fmt.Errorf("no router can be told of %v; listen on an address that clients can be routed to, or use vip: local", listen.Addr())
		}
		if wildcard && (s.Forward != NAT || s.VIP.movesSources() && len(s.Sources) > 0) {
			return fmt.Errorf("%v stands for this node's own addresses, which need nat and a source that stays on the node; listen on the virtual address", listen)
		}
	}
	return cmp.Or(s.checkAllow(), s.checkSources())
}

func (s Service) checkSources() error {
	ipv4 := 0
	for _, source := range s.Sources {
		if !isHost(source) || source.IsLoopback() {
			return fmt.Errorf("source %v is no address that a backend could answer", source)
		}
		if source.Is4() {
			ipv4++
		}
	}
	if most := max(ipv4, len(s.Sources)-ipv4); most > limit.Sources {
		return fmt.Errorf("%d source addresses of one family; at most %d fit", most, limit.Sources)
	}
	return nil
}

// checkBackends returns an error for each bad backend.
func (s Service) checkBackends() error {
	var errs []error
	seen, weighted := map[netip.AddrPort]bool{}, 0
	for _, backend := range s.Backends {
		address := backend.Address
		otherPort := slices.IndexFunc(s.Listen, func(listen netip.AddrPort) bool { return s.Forward != NAT && listen.Port() != address.Port() })
		switch {
		case !isHost(address.Addr()) || address.Port() == 0:
			errs = append(errs, s.backendErrorf(address, "backend %v needs one host's address, and a port", address))
		case seen[address]:
			errs = append(errs, s.backendErrorf(address, "backend %v is listed twice", address))
		case len(backend.Note) > limit.NoteBytes:
			errs = append(errs, s.backendErrorf(address, "backend %v has a note of %d bytes; at most %d fit", address, len(backend.Note), limit.NoteBytes))
		case !backend.takesNew(): // The backend may be draining from a time when the service had other settings.
		case otherPort >= 0:
			errs = append(errs, s.backendErrorf(address, "%s cannot change the port from %v to backend %v; make them equal, or use nat", s.Forward, s.Listen[otherPort], address))
		default:
			weighted++
		}
		seen[address] = true
	}
	if weighted > limit.Backends {
		errs = append(errs, s.errorf("%d backends take connections; at most %d fit", weighted, limit.Backends))
	}
	return errors.Join(errs...)
}

// isHost reports whether addr is a unicast address. It excludes link-local IPv6 addresses, which need a zone.
func isHost(addr netip.Addr) bool {
	return addr.Zone() == "" && (addr.IsGlobalUnicast() || addr.IsLoopback() || addr.Is4() && addr.IsLinkLocalUnicast())
}

// clientPrefixes returns copies of prefixes in the form that a client's address is
// matched in: without host bits, and with IPv4 unmapped.
func clientPrefixes(prefixes []netip.Prefix) (plain []netip.Prefix) {
	for _, prefix := range prefixes {
		masked := prefix.Masked()
		addr := masked.Addr().Unmap()
		plain = append(plain, netip.PrefixFrom(addr, masked.Bits()-(masked.Addr().BitLen()-addr.BitLen())))
	}
	return plain
}

func (s Service) checkAllow() error {
	if len(s.Allow) > limit.AllowedPrefixes {
		return fmt.Errorf("%d prefixes to allow; at most %d fit", len(s.Allow), limit.AllowedPrefixes)
	}
	if i := slices.IndexFunc(s.Allow, func(p netip.Prefix) bool { return !p.IsValid() }); i >= 0 {
		return fmt.Errorf("prefix %d to allow is not valid", i+1)
	}
	return nil
}
