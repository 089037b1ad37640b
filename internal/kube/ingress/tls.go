package ingress

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

// hostTLS is the TLS configuration of one host.
type hostTLS struct {
	// owner is the oldest Ingress that names the host. Only Ingresses in its namespace may configure TLS for the host.
	owner *parsedIngress
	// secured is set once an Ingress in the owner's namespace has asked for TLS, even if its certificate is unusable.
	secured bool
	// pair is the host's certificate, and provider the Ingress that names it. Both are nil while the host has no usable certificate.
	pair     *keyPair
	provider *parsedIngress
}

// tlsResolver decides which hosts of one class have TLS, and with which certificate.
type tlsResolver struct {
	byHost   map[string]hostTLS
	secrets  *secretCache
	problems *resource.Problems
	// denied holds each namespace and host for which TLS was refused because another namespace owns
	// the host. That namespace's routes on the host still redirect to HTTPS.
	denied map[key]bool
	// expanded holds the certificates that have already been applied to every name that they contain.
	expanded map[*keyPair]bool
	// certified counts the hosts that have a certificate.
	certified int
}

// add applies an Ingress's spec.tls. It must be called for the Ingresses that are not canaries, from oldest to newest.
func (h *tlsResolver) add(in *parsedIngress) {
	for _, host := range in.hosts {
		if _, known := h.byHost[host]; !known {
			h.byHost[host] = hostTLS{owner: in}
		}
	}
	if len(in.tls) == 0 {
		return
	}

	listed, pairs := map[string]bool{}, make([]*keyPair, len(in.tls))
	for i, t := range in.tls {
		if t.SecretName != "" {
			if pairs[i] = h.secrets.get(key{in.ref.Namespace, t.SecretName}); pairs[i].fault != nil {
				h.problems.AddAbout(model.KindSecret, in.ref, model.InvalidCertificate, fmt.Sprintf("the Secret %s %s", pairs[i].key, pairs[i].fault.cause), pairs[i].fault.fix)
			}
		}
		for _, host := range t.Hosts {
			listed[host] = true
			h.secure(host, in, pairs[i])
		}
	}
	h.addUnlisted(in, listed, pairs)
}

// addUnlisted handles the Ingress's hosts that no entry of spec.tls lists: each gets the first certificate that covers
// it. If the Ingress's rules name no host, an entry with no hosts applies its certificate to every DNS name in that
// certificate.
func (h *tlsResolver) addUnlisted(in *parsedIngress, listed map[string]bool, pairs []*keyPair) {
	unlisted := slices.DeleteFunc(slices.Clone(in.hosts), func(host string) bool { return listed[host] })
	if len(unlisted) == 0 && len(in.hosts) > 0 {
		return
	}
	byName, seen, forAll := map[string]*keyPair{}, map[*keyPair]bool{nil: true}, false
	for i, pair := range pairs {
		hostless := len(in.tls[i].Hosts) == 0
		forAll = forAll || hostless
		if seen[pair] {
			continue
		}
		seen[pair] = true
		forOwnNames := hostless && len(in.hosts) == 0 && !h.expanded[pair]
		names := pair.names
		if forOwnNames {
			h.expanded[pair] = len(listed) == 0
		} else if len(names) > len(unlisted) {
			// Look up only this Ingress's hosts. Many Ingresses may share a certificate with many names, and going through
			// all the names for each would be slow.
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
			pair = byName[wildcardFor(host)]
		}
		if pair != nil || forAll {
			h.secure(host, in, pair)
		}
	}
}

// secure turns on TLS for a host, if the Ingress's namespace owns it. pair is nil if no Secret is named.
func (h *tlsResolver) secure(host string, in *parsedIngress, pair *keyPair) {
	s, known := h.byHost[host]
	if !known {
		s.owner = in
		// A host with no rule of its own is served by the wildcard's rules, so it has the same owner.
		if over := h.byHost[wildcardFor(host)]; over.owner != nil {
			s.owner = over.owner
		}
	}
	if s.owner.ref.Namespace != in.ref.Namespace {
		h.denied[key{in.ref.Namespace, host}] = true
		h.problems.Add(in.ref, model.Conflict, fmt.Sprintf("the older Ingress %s has the host %s, so only its namespace can give that a certificate", s.owner.ref, host),
			"remove the host from spec.tls here")
		return
	}
	s.secured = true
	switch {
	case pair == nil, pair.fault != nil, pair == s.pair:
	case !pair.covers(host):
		h.problems.AddAbout(model.KindSecret, in.ref, model.InvalidCertificate, fmt.Sprintf("the certificate in the Secret %s is not for %s, so it is not used there", pair.key, host),
			"issue one with that name")
	case s.pair != nil:
		h.problems.Add(in.ref, model.Conflict, fmt.Sprintf("the Ingress %s already gives %s the Secret %s, so %s is not used there", s.provider.ref, host, s.pair.key, pair.key),
			"name the same one")
	default:
		s.pair, s.provider = pair, in
		h.certified++
	}
	h.byHost[host] = s
}

// wildcardFor returns the wildcard that matches a host, such as "*.example.com" for "a.example.com".
// For a host of one label it returns "*.", which is not a valid host.
func wildcardFor(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}

// secured reports whether a host has TLS for the routes of a namespace.
func (h *tlsResolver) secured(host, namespace string) bool {
	if host == "" {
		return false
	}
	if h.byHost[host].secured || h.denied[key{namespace, host}] {
		return true
	}
	wildcard := wildcardFor(host)
	over := h.byHost[wildcard]
	return over.secured && over.owner.ref.Namespace == namespace || h.denied[key{namespace, wildcard}]
}

func (h *tlsResolver) certificates() map[string]model.Certificate {
	all := make(map[string]model.Certificate, h.certified)
	for host, s := range h.byHost {
		if s.pair != nil {
			all[host] = model.Certificate{Certificate: s.pair.certificate, Origin: s.provider.ref}
		}
	}
	return all
}
