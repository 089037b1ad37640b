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
	isCanary, unserved bool
	// mayBeMain marks an unserved canary whose mark is neither true nor false.
	mayBeMain bool
	// guardsHosts is set if it asks for client certificates, which nginx does for a whole host.
	guardsHosts bool
	// canary lacks its Pool.
	canary l7.Canary
	// A canary has none of these three.
	protocol  Protocol
	retry     *l7.Retry
	redirects bool

	rules []rule
	// hosts holds those of the rules in order, each once, without the empty one.
	hosts    []string
	tls      []networkingv1.IngressTLS
	problems problems
}

// rule is a path or a default backend.
type rule struct {
	match
	name string
	// backend is zero if it cannot be used.
	backend backend
	// expression is nil unless the match is a pattern.
	expression *regexp.Regexp
}

// ClassOf returns the class that the field names, or else the older annotation.
func ClassOf(ing *networkingv1.Ingress) string {
	return cmp.Or(ptr.Deref(ing.Spec.IngressClassName, ""), ing.Annotations[classAnnotation])
}

func newEntry(ing *networkingv1.Ingress) *entry {
	e, a := &entry{origin: originOf(KindIngress, &ing.ObjectMeta)}, annotationsOf(ing.Annotations)
	e.readAnnotations(a)
	_, rewrites := a["rewrite-target"]
	patterns, _ := a.boolean("use-regex", false)

	for _, r := range ing.Spec.Rules {
		if r.Host != "" && !validHost(r.Host) {
			e.warn(InvalidRule, `the host %s is not a name, so its rule is left out; write one such as a.example.com or "*.example.com"`, quote(r.Host))
			continue
		}
		e.hosts = append(e.hosts, r.Host)
		if r.HTTP != nil {
			e.readPaths(r.Host, r.HTTP.Paths, patterns || rewrites)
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
	if e.guardsHosts && ing.Spec.DefaultBackend == nil {
		for _, host := range e.hosts {
			e.add(rule{match: match{host: host, kind: rest}})
		}
	}
	if !e.isCanary {
		e.readTLS(ing.Spec.TLS)
	}
	return e
}

func (e *entry) readPaths(host string, paths []networkingv1.HTTPIngressPath, patterns bool) {
	for _, p := range paths {
		if patterns { // which leave it unserved, and must not let its requests through to a laxer route
			e.add(rule{match: match{host, p.Path, pattern}, expression: patternOf(p.Path)})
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

// refuse leaves the Ingress unserved.
func (e *entry) refuse(reason Reason, cause, next string) {
	e.unserved = true
	if e.isCanary {
		e.warn(reason, "%s, so this canary is not served and takes no requests; %s", cause, next)
	} else {
		e.warn(reason, "%s, so this Ingress is not served and its paths answer 503; %s", cause, next)
	}
}
