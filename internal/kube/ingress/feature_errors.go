package ingress

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l7"
)

var errorsFeature = feature{
	annotations: []string{"default-backend", "custom-http-errors", "disable-proxy-intercept-errors"},
	settings:    []string{"default-backend-service", "custom-http-errors", "disable-proxy-intercept-errors"},
	read:        readErrors,
}

// errorRules is what custom-http-errors asks for, in an Ingress or in a class.
type errorRules struct {
	codes []int
	// intercepts is set if error pages also replace the pods' error responses. Otherwise they replace only the errors
	// that lbd generates.
	intercepts bool
}

func (in *parsedIngress) readErrorRules(a annotations) (rules errorRules) {
	for _, item := range items(a["custom-http-errors"]) {
		code, err := strconv.Atoi(item)
		if err != nil || code < 400 || code > 599 {
			in.ignoreValue(a, "custom-http-errors", "is not a list of statuses", "it is ignored", "list some from 400 to 599, as in 404,503")
			return errorRules{}
		}
		rules.codes = append(rules.codes, code)
	}
	slices.Sort(rules.codes)
	disabled := in.switchOf(a, "disable-proxy-intercept-errors", false)
	return errorRules{slices.Compact(rules.codes), len(rules.codes) > 0 && !disabled}
}

// readDefaultService returns the Service of the setting default-backend-service, or the zero key.
func (in *parsedIngress) readDefaultService() key {
	value := in.settings()["default-backend-service"]
	namespace, name, _ := strings.Cut(value, "/")
	if len(validation.IsDNS1123Label(namespace)) == 0 && len(validation.IsDNS1123Label(name)) == 0 {
		return key{namespace, name}
	}
	if value != "" {
		in.ignoreValue(in.settings(), "default-backend-service", "cannot name a Service", "it is ignored", "write NAMESPACE/NAME")
	}
	return key{}
}

func readErrors(in *parsedIngress, a annotations) routeChange {
	var own key
	if name := a["default-backend"]; len(validation.IsDNS1123Label(name)) == 0 {
		own = key{in.ref.Namespace, name}
	} else if name != "" {
		in.ignoreValue(a, "default-backend", "cannot name a Service", "it is ignored", "name one in the Ingress's namespace, without that namespace")
	}
	shared, rules, ofClass := in.readDefaultService(), in.readErrorRules(in.own), in.readErrorRules(in.settings())
	// As in ingress-nginx's nginx.tmpl, an Ingress's list of codes replaces the class's list. The pages for the class's list always come
	// from the class's Service. An Ingress cannot turn off an interception that the class has turned on.
	servers := []key{own, shared}
	if len(rules.codes) == 0 {
		rules, servers = ofClass, []key{shared}
	} else if own == (key{}) && shared == (key{}) {
		in.problems.Append(model.Problem{
			Object: in.ref, Reason: model.IgnoredAnnotation, Differs: true,
			Cause: a.cite("custom-http-errors") + " has no Service for its pages, so each of those errors " +
				"keeps its status and gets a line of text, where ingress-nginx answers 404",
			Fix: "name one in " + annotationPrefix + "default-backend, or in the setting default-backend-service",
		})
	}
	rules.intercepts = rules.intercepts || ofClass.intercepts
	if own == (key{}) && len(rules.codes) == 0 {
		return nil
	}
	return func(r *routeBuilder) {
		pools := r.table.pools
		if own != (key{}) && r.rule.backend != (backend{}) {
			r.FallbackPool = pools.useFirstPort(own, r.protocol, r.backendTLS, in.ref)
		}
		if len(rules.codes) == 0 {
			return
		}
		r.ErrorPages = &l7.ErrorPages{Codes: rules.codes, SkipBackendErrors: !rules.intercepts, Headers: errorHeaders(in.ref, r.rule.backend)}
		for _, service := range servers {
			user := in.ref
			if service != own {
				// Report problems on the class's Service itself, since the Ingress's owner cannot fix them.
				user = serviceOrigin(service)
			}
			if name := pools.useFirstPort(service, protocolHTTP, nil, user); name != "" {
				r.ErrorPages.Pools = append(r.ErrorPages.Pools, name)
			}
		}
	}
}

// errorHeaders returns the headers that tell an error page's Service which Ingress and backend have failed.
func errorHeaders(ingress model.Origin, b backend) []l7.Header {
	var port string
	if b != (backend{}) {
		port = b.port()
	}
	return []l7.Header{
		{Name: "X-Namespace", Value: ingress.Namespace}, {Name: "X-Ingress-Name", Value: ingress.Name},
		{Name: "X-Service-Name", Value: b.service.name}, {Name: "X-Service-Port", Value: port},
	}
}

// useFirstPort returns the name of the pool for a Service's first TCP port. It returns "" for the zero key. If there is
// no such pool, it records a problem against user, the object that refers to the Service, and returns "".
func (p *poolBuilder) useFirstPort(service key, protocol backendProtocol, settings *backendTLS, user model.Origin) string {
	if service == (key{}) {
		return ""
	}
	s := p.service(service)
	if s == nil {
		p.problems.Add(user, model.InvalidBackend, fmt.Sprintf("there is no Service %s, which is to be the default backend", service), "create it, or correct the name")
		return ""
	}
	for _, port := range s.Spec.Ports {
		if isTCP(port.Protocol) {
			if name, fault := p.useWithTLS(backend{service: service, portNumber: port.Port}, protocol, settings, user); fault == "" {
				return name
			}
			return ""
		}
	}
	p.problems.Add(user, model.InvalidBackend, fmt.Sprintf("the Service %s, which is to be the default backend, has no TCP port", service), "add one")
	return ""
}

// defaultRoute returns the route that takes the class's unmatched requests to its default-backend-service. There
// is none while that Service has no pod that serves, so that those requests get 404 and not 503.
func (p *poolBuilder) defaultRoute() []model.Route {
	// Every cluster has at least one Service, so an empty index means that they have not been listed yet.
	if p.index.Empty() {
		return nil
	}
	settings := &parsedIngress{class: p.class}
	service := settings.readDefaultService()
	origin := serviceOrigin(service)
	route := l7.Route{Name: "ingress:/(default-backend-service)", Pool: p.useFirstPort(service, protocolHTTP, nil, origin), OnlyClients: true}
	if route.Pool == "" || !p.mayServe(route.Pool) {
		return nil
	}
	if rules := settings.readErrorRules(p.class.Settings); len(rules.codes) > 0 {
		route.ErrorPages = &l7.ErrorPages{
			Codes: rules.codes, Pools: []string{route.Pool}, SkipBackendErrors: !rules.intercepts, Headers: errorHeaders(model.Origin{}, backend{}),
		}
	}
	// As in ingress-nginx, the class's settings for proxying apply to this route, and its guards and redirects do not.
	b := routeBuilder{Route: &model.Route{Route: route, Origin: origin}}
	for _, f := range []feature{retryFeature, timeoutsFeature, bodyFeature, clientHeadersFeature, proxyHeadersFeature} {
		if change := f.read(settings, p.class.Settings); change != nil {
			change(&b)
		}
	}
	return []model.Route{*b.Route}
}

// mayServe reports whether a pool in use has a host name, or an endpoint that takes requests.
func (p *poolBuilder) mayServe(name string) bool {
	for _, built := range p.used {
		if built.Name == name {
			return len(built.Hosts) > 0 || slices.ContainsFunc(built.Discovered, func(e model.Endpoint) bool { return e.Listing != pool.ListedUnready })
		}
	}
	return false
}
