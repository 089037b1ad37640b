package ingress

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/pkg/l7"
)

// origin is an object, and its place in the order by which conflicts are settled.
type origin struct {
	ref Ref
	// created is in seconds, as the API has it.
	created int64
}

func originOf(kind Kind, meta *metav1.ObjectMeta) origin {
	return origin{refTo(kind, meta), meta.CreationTimestamp.Unix()}
}

// compare puts the older first.
func (o *origin) compare(other *origin) int {
	if o.created != other.created {
		return cmp.Compare(o.created, other.created)
	}
	return o.ref.compare(other.ref)
}

// entry is what one version of an Ingress says, apart from all other objects.
type entry struct {
	origin
	// clients holds the families that it was read for.
	clients  Families
	isCanary bool
	// unserved, unless empty, is what its paths answer with 503. It holds no annotation's value.
	unserved string
	// mayBeMain marks an unserved canary whose mark is neither true nor false.
	mayBeMain bool
	// hostGuard names an annotation, if it has one, by which nginx guards a whole host.
	hostGuard string
	// makesPatterns is set if nginx reads all paths of its hosts as regular expressions.
	makesPatterns bool
	// canary lacks its Pool.
	canary l7.Canary
	// A canary has none of these four.
	protocol                   Protocol
	retry                      *l7.Retry
	redirects, alwaysRedirects bool

	rules []rule
	// hosts holds those of the rules in order, each once, without the empty one.
	hosts []string
	// hostless is set if a rule has no host.
	hostless bool
	tls      []networkingv1.IngressTLS
	problems problems
}

// rule is a path or a default backend.
type rule struct {
	match
	name string
	// backend is zero if it cannot be used.
	backend backend
	// expression is nil unless the match is a pattern that has been used.
	expression *regexp.Regexp
}

// ClassOf returns the class that the field names, or else the older annotation.
func ClassOf(ing *networkingv1.Ingress) string {
	return cmp.Or(ptr.Deref(ing.Spec.IngressClassName, ""), ing.Annotations[classAnnotation])
}

func newEntry(ing *networkingv1.Ingress, clients Families) *entry {
	e := &entry{origin: originOf(KindIngress, &ing.ObjectMeta), clients: clients}
	a := effects{annotationsOf(ing.Annotations), ing.Spec.Rules, clients}
	e.readAnnotations(a.annotations, e.unsupported(a))
	e.makesPatterns = a.makesPatterns()

	for _, r := range ing.Spec.Rules {
		if r.Host != "" && !validHost(r.Host) {
			e.warn(InvalidRule, `the host %s is not a name, so its rule is left out; write one such as a.example.com or "*.example.com"`, quote(r.Host))
			continue
		}
		e.hosts, e.hostless = append(e.hosts, r.Host), e.hostless || r.Host == ""
		if r.HTTP != nil {
			e.readPaths(r.Host, r.HTTP.Paths)
		}
	}
	if len(ing.Spec.Rules) == 0 {
		e.hosts = []string{""}
	}
	slices.Sort(e.hosts)
	e.hosts = slices.Compact(e.hosts)
	if b := ing.Spec.DefaultBackend; b != nil {
		to := e.readBackend(*b)
		for _, host := range e.hosts {
			e.add(rule{match: match{host: host, kind: rest}, backend: to})
		}
	}
	e.hosts = slices.DeleteFunc(e.hosts, func(host string) bool { return host == "" })
	if e.hostGuard != "" && ing.Spec.DefaultBackend == nil {
		for _, host := range e.hosts {
			e.add(rule{match: match{host: host, kind: rest}})
		}
	}
	if !e.isCanary {
		e.readTLS(ing.Spec.TLS)
	}
	return e
}

// isSolver reports whether the Ingress does nothing but answer ACME challenges.
func (e *entry) isSolver() bool {
	return len(e.tls) == 0 && len(e.rules) > 0 && !slices.ContainsFunc(e.rules, func(r rule) bool { return !r.isChallenge() })
}

func (e *entry) readPaths(host string, paths []networkingv1.HTTPIngressPath) {
	for _, p := range paths {
		if e.unserved != "" { // on a host with patterns, its requests must not get through to a laxer route
			e.add(rule{match: match{host, p.Path, pattern}})
		}
		m, err := matchOf(host, p)
		if err != nil {
			e.warn(InvalidRule, "the path %s is left out: it %v", quote(p.Path), err)
			continue
		}
		e.add(rule{match: m, backend: e.readBackend(p.Backend)})
	}
}

func (e *entry) add(r rule) {
	r.name = "ingress:" + e.ref.String() + ":" + r.String()
	e.rules = append(e.rules, r)
}

func (e *entry) readBackend(b networkingv1.IngressBackend) backend {
	switch s := b.Service; {
	case s == nil:
		e.warn(InvalidBackend, "a backend is a resource, which lbd cannot send requests to; name a Service")
	case len(validation.IsDNS1123Label(s.Name)) > 0:
		e.warn(InvalidBackend, "%s cannot name a Service; correct it", quote(s.Name))
	case s.Port.Name != "" && len(validation.IsValidPortName(s.Port.Name)) == 0:
		return backend{service: key{e.ref.Namespace, s.Name}, portName: s.Port.Name}
	case s.Port.Name == "" && len(validation.IsValidPortNum(int(s.Port.Number))) == 0:
		return backend{service: key{e.ref.Namespace, s.Name}, portNumber: s.Port.Number}
	default:
		e.warn(InvalidBackend, "the backend %s has no valid port; give the name or the number of one", s.Name)
	}
	return backend{}
}

func (e *entry) readTLS(all []networkingv1.IngressTLS) {
	for _, t := range all {
		kept := networkingv1.IngressTLS{SecretName: t.SecretName}
		for _, host := range t.Hosts {
			if host = strings.ToLower(host); validHost(host) {
				kept.Hosts = append(kept.Hosts, host)
			} else {
				e.warn(InvalidCertificate, "the TLS host %s is not a name, so it is left out; correct it", quote(host))
			}
		}
		if len(kept.Hosts) > 0 || len(t.Hosts) == 0 {
			e.tls = append(e.tls, kept)
		}
	}
}

func (e *entry) warn(reason Reason, format string, args ...any) {
	e.problems.add(e.ref, reason, format, args...)
}

// notServed begins the text of a 503.
const notServed = "this Ingress is not served: "

// refuseValue leaves the Ingress unserved for an annotation's value, which only the Event shows.
func (e *entry) refuseValue(a annotations, name, fault, next string) {
	e.unserved = cmp.Or(e.unserved, notServed+annotationPrefix+name+" has a value that lbd cannot use")
	e.warnUnserved(InvalidAnnotation, a.cite(name)+" "+fault, next)
}

func (e *entry) warnUnserved(reason Reason, cause, next string) {
	if e.isCanary {
		e.warn(reason, "%s, so this canary is not served and takes no requests; %s", cause, next)
	} else {
		e.warn(reason, "%s, so this Ingress is not served and its paths answer 503; %s", cause, next)
	}
}
