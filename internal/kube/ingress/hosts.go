package ingress

import (
	"crypto/tls"
	"slices"
)

// site is how a host stands with TLS.
type site struct {
	// owner is the oldest Ingress that names the host. Only its namespace may give it TLS.
	owner *entry
	// secured is set once that has asked for TLS, with a usable certificate or without.
	secured bool
	// pair is nil until giver has given a usable one.
	pair  *keyPair
	giver *entry
}

// hosts settles the TLS of one class.
type hosts struct {
	sites    map[string]site
	secrets  *secrets
	problems *problems
	// denied holds the hosts for which a namespace asked for TLS in vain, which its routes still require.
	denied map[key]bool
	// spread holds the certificates that have been given to all of their own names.
	spread map[*keyPair]bool
}

// add must get the main Ingresses by age.
func (h *hosts) add(e *entry) {
	for _, host := range e.hosts {
		if _, known := h.sites[host]; !known {
			h.sites[host] = site{owner: e}
		}
	}
	if len(e.tls) == 0 {
		return
	}

	listed, pairs := map[string]bool{}, make([]*keyPair, len(e.tls))
	for i, t := range e.tls {
		if t.SecretName != "" {
			if pairs[i] = h.secrets.get(key{e.ref.Namespace, t.SecretName}); pairs[i].err != nil {
				h.problems.add(e.ref, InvalidCertificate, "the Secret %s %v", pairs[i].key, pairs[i].err)
			}
		}
		for _, host := range t.Hosts {
			listed[host] = true
			h.secure(host, e, pairs[i])
		}
	}
	h.addUnlisted(e, listed, pairs)
}

// addUnlisted gives the hosts that no TLS entry lists the first certificate that is for them.
func (h *hosts) addUnlisted(e *entry, listed map[string]bool, pairs []*keyPair) {
	unlisted := slices.DeleteFunc(slices.Clone(e.hosts), func(host string) bool { return listed[host] })
	if len(unlisted) == 0 && len(e.hosts) > 0 {
		return
	}
	byName, seen, forAll := map[string]*keyPair{}, map[*keyPair]bool{nil: true}, false
	for i, pair := range pairs {
		hostless := len(e.tls[i].Hosts) == 0
		forAll = forAll || hostless
		if seen[pair] {
			continue
		}
		seen[pair] = true
		forOwnNames := hostless && len(e.hosts) == 0 && !h.spread[pair]
		names := pair.names
		if forOwnNames {
			h.spread[pair] = len(listed) == 0
		} else if len(names) > len(unlisted) { // many Ingresses may share a certificate with many names
			names = pair.namesFor(unlisted)
		}
		for _, name := range names {
			if byName[name] == nil {
				byName[name] = pair
				if forOwnNames && !listed[name] {
					unlisted = append(unlisted, name)
				}
			}
		}
	}
	for _, host := range unlisted {
		pair := byName[host]
		if pair == nil {
			pair = byName[wildcardOver(host)]
		}
		if pair != nil || forAll {
			h.secure(host, e, pair)
		}
	}
}

// secure gives a host TLS, if e may. pair is nil if it names no Secret.
func (h *hosts) secure(host string, e *entry, pair *keyPair) {
	s, known := h.sites[host]
	if !known {
		s.owner = e
		// With no rule for it, its requests are still the wildcard's.
		if over := h.sites[wildcardOver(host)]; over.owner != nil {
			s.owner = over.owner
		}
	}
	if s.owner.ref.Namespace != e.ref.Namespace {
		h.denied[key{e.ref.Namespace, host}] = true
		h.problems.add(e.ref, Conflict, "the older Ingress %s has the host %s, so only its namespace can give that a certificate; remove the host from spec.tls here", s.owner.ref, host)
		return
	}
	s.secured = true
	switch {
	case pair == nil, pair.err != nil, pair == s.pair:
	case !pair.covers(host):
		h.problems.add(e.ref, InvalidCertificate, "the certificate in the Secret %s is not for %s, so it is not used there; issue one with that name", pair.key, host)
	case s.pair != nil:
		h.problems.add(e.ref, Conflict, "the Ingress %s already gives %s the Secret %s, so %s is not used there; name the same one", s.giver.ref, host, s.pair.key, pair.key)
	default:
		s.pair, s.giver = pair, e
	}
	h.sites[host] = s
}

// secured reports whether a host has TLS for the routes of a namespace.
func (h *hosts) secured(host, namespace string) bool {
	if host == "" {
		return false
	}
	if h.sites[host].secured || h.denied[key{namespace, host}] {
		return true
	}
	wildcard := wildcardOver(host)
	over := h.sites[wildcard]
	return over.secured && over.owner.ref.Namespace == namespace || h.denied[key{namespace, wildcard}]
}

func (h *hosts) certificates() map[string]*tls.Certificate {
	all := map[string]*tls.Certificate{}
	for host, s := range h.sites {
		if s.pair != nil {
			all[host] = s.pair.certificate
		}
	}
	return all
}
