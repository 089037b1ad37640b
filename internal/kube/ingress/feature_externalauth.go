package ingress

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

var (
	// externalAuthOptions includes the auth-keepalive annotations, which have no effect, since lbd always reuses its connections.
	externalAuthOptions = []string{
		"auth-always-set-cookie", "auth-cache-duration", "auth-cache-key", "auth-keepalive", "auth-keepalive-requests",
		"auth-keepalive-share-vars", "auth-keepalive-timeout", "auth-method", "auth-proxy-set-headers", "auth-request-redirect",
		"auth-response-headers", "auth-signin", "auth-signin-redirect-param",
	}
	globalAuthSettings = []string{
		"global-auth-always-set-cookie", "global-auth-cache-duration", "global-auth-cache-key", "global-auth-method", "global-auth-request-redirect",
		"global-auth-response-headers", "global-auth-signin", "global-auth-signin-redirect-param", "global-auth-url",
	}
	authMethods = []string{"", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"}

	// urlStart finds the scheme, the host and the port of a URL that may have variables after those.
	urlStart    = regexp.MustCompile(`^(https?)://([\w.-]+|\[[\w:.]+\])(?::(\d+))?(?:[/?$]|$)`)
	serviceHost = regexp.MustCompile(`^([a-z0-9-]+)\.([a-z0-9-]+)\.svc(?:\.cluster\.local)?\.?$`)
)

// externalAuth is an Ingress's external auth.
type externalAuth struct {
	filter l7.ExternalAuth
	// service is zero unless the URL names a Service by its name in the cluster's DNS.
	service  backend
	protocol backendProtocol
	// headers is zero unless auth-proxy-set-headers names a ConfigMap.
	headers key
}

// readExternalAuth returns nil if neither the Ingress nor its class asks for external auth.
func readExternalAuth(in *parsedIngress, a annotations) authGuard {
	if a["auth-url"] != "" {
		e := in.parseExternalAuth(a, "auth-")
		if e.filter.Untrusted = true; a["auth-proxy-set-headers"] != "" {
			e.headers = in.objectName(a, "auth-proxy-set-headers")
		}
		in.warnOfPrivateHost(a)
		return e.guard
	}
	in.warnUnused(a, externalAuthOptions, "auth-url")

	settings := in.settings()
	if slices.ContainsFunc(globalAuthSettings, func(name string) bool { return settings[name] != "" }) {
		if e := in.parseExternalAuth(settings, "global-auth-"); e.filter.URL != "" && !a.is("enable-global-auth", false) {
			return e.guard
		}
	}
	if a["enable-global-auth"] != "" && !a.is("enable-global-auth", false) {
		in.refuseValue(a, "enable-global-auth", "asks for a guard that the class does not have", "add global-auth-url to l7.ingress.settings, or remove the annotation")
	}
	return nil
}

// parseExternalAuth reads the annotations or the settings whose names have the prefix.
func (in *parsedIngress) parseExternalAuth(a annotations, prefix string) *externalAuth {
	e := &externalAuth{filter: l7.ExternalAuth{TLS: unverifiedTLS, Method: a[prefix+"method"], ResponseHeaders: items(a[prefix+"response-headers"])}}
	f := &e.filter
	if f.URL, _ = in.template(a, prefix+"url"); f.URL != "" {
		if err := (l7.ExternalAuth{URL: f.URL}).Check("host"); err != nil {
			in.refuseValue(a, prefix+"url", "cannot be used: "+err.Error(), "write a URL such as http://auth.NAMESPACE.svc.cluster.local/check")
		}
		e.service, e.protocol = serviceIn(f.URL)
	}
	if !slices.Contains(authMethods, f.Method) {
		in.refuseValue(a, prefix+"method", "is no method that lbd sends", "write one such as GET or POST")
	}
	for _, name := range f.ResponseHeaders {
		if err := l7.CheckHeaderName(name); err != nil {
			in.refuseValue(a, prefix+"response-headers", fmt.Sprintf("lists %s, which %v", resource.Quote(name), err), "remove it")
		}
	}
	if redirect, _ := in.template(a, prefix+"request-redirect"); redirect != "" {
		f.Headers = []l7.AuthHeader{{Name: "X-Auth-Request-Redirect", Value: redirect}}
	}
	f.AlwaysSetCookie = in.switchOf(a, prefix+"always-set-cookie", false)
	if signIn, _ := in.template(a, prefix+"signin"); signIn != "" {
		f.SignIn = signInURL(signIn, cmp.Or(a[prefix+"signin-redirect-param"], "rd"))
	}
	f.Cache.Key, _ = in.template(a, prefix+"cache-key")
	var ok bool
	if f.Cache.Durations, ok = parseCacheDurations(cmp.Or(a[prefix+"cache-duration"], "200 202 401 5m")); !ok {
		in.refuseValue(a, prefix+"cache-duration", "is no list of statuses and times", `write one such as "200 202 10m, 401 1m"`)
	}
	return e
}

// serviceIn returns the Service that a URL names by its name in the cluster's DNS, or else the zero backend.
func serviceIn(url l7.Template) (b backend, protocol backendProtocol) {
	parts := urlStart.FindStringSubmatch(strings.ToLower(string(url)))
	if parts == nil {
		return b, protocol
	}
	if names := serviceHost.FindStringSubmatch(parts[2]); names != nil {
		b, protocol = backend{service: key{names[2], names[1]}, portNumber: 80}, protocolHTTP
		if parts[1] == "https" {
			b.portNumber, protocol = 443, protocolHTTPS
		}
		if port, err := strconv.ParseUint(parts[3], 10, 16); err == nil {
			b.portNumber = int32(port)
		}
	}
	return b, protocol
}

// poolOf returns the pool for a result of [serviceIn], or "" if the URL's host is to be found in DNS.
func (r *routeBuilder) poolOf(b backend, protocol backendProtocol) (pool string) {
	if pools := r.table.pools; b != (backend{}) {
		// If the Service exists but does not have the port, leave the host to DNS. That works for an ExternalName, and
		// for a headless Service whose pods listen on a port that it does not list.
		if _, port := pools.resolve(b); port != nil || pools.service(b.service) == nil {
			pool, _ = pools.use(b, protocol, r.main.ref)
		}
		r.table.referenced[serviceOrigin(b.service)] = true
	}
	return pool
}

// warnOfPrivateHost reports an auth-url whose host is obviously an address that auth requests may not reach. This is
// only a warning: the proxy itself checks each address before it dials.
func (in *parsedIngress) warnOfPrivateHost(a annotations) {
	if parts := urlStart.FindStringSubmatch(strings.ToLower(a["auth-url"])); parts != nil {
		if ip, err := netip.ParseAddr(strings.Trim(parts[2], "[]")); parts[2] == "localhost" || err == nil && !ip.IsGlobalUnicast() {
			in.ignoreValue(a, "auth-url", "names a loopback or link-local address", "requests get 500 unless this class is served there", "name a Service")
		}
	}
}

// signInURL returns the sign-in page's URL with a query parameter that holds the original request's URL, so that the
// client can return there. It adds none if the page's URL already has that parameter.
func signInURL(page l7.Template, parameter string) l7.Template {
	if strings.HasPrefix(string(page), "/") {
		page = "$scheme://$host" + page
	}
	separator := "?"
	if _, query, hasQuery := strings.Cut(string(page), "?"); hasQuery {
		if values, _ := url.ParseQuery(query); values.Get(parameter) != "" { // ParseQuery returns the valid parameters even if others are invalid.
			return page
		}
		separator = "&"
	}
	return page + l7.Template(separator+url.QueryEscape(parameter)+"=$scheme://$http_host$escaped_request_uri")
}

func (e *externalAuth) guard(r *routeBuilder) l7.Filter {
	const public = "its auth service cannot be asked"
	f := e.filter
	if e.headers != (key{}) {
		headers, fault := e.readHeaders(r)
		if fault != nil {
			r.failClosedOn(model.KindConfigMap, public, fmt.Sprintf("the ConfigMap %s of auth-proxy-set-headers %s", e.headers, fault.cause), fault.fix)
			return nil
		}
		f.Headers = slices.Concat(f.Headers, headers)
	}
	// parseExternalAuth checked the filter for an exact host, and without the ConfigMap's headers. Check it again if
	// this route has such headers, a wildcard host or no host.
	if host := cmp.Or(r.alias, r.Host); e.headers != (key{}) || host == "" || host[0] == '*' {
		if err := f.Check(host); err != nil {
			r.failClosed(model.InvalidAnnotation, public, err.Error(), "correct auth-url or its ConfigMap")
			return nil
		}
	}
	f.Pool = r.poolOf(e.service, e.protocol)
	return f
}

func (e *externalAuth) readHeaders(r *routeBuilder) (headers []l7.AuthHeader, _ *fault) {
	r.table.referenced[model.Origin{Kind: model.KindConfigMap, Namespace: e.headers.namespace, Name: e.headers.name}] = true
	source := r.table.tls.secrets.ConfigMaps[e.headers.object()]
	if source == nil {
		return nil, &fault{"does not exist, or may not be read by lbd", "create it, or let lbd list and watch configmaps"}
	}
	for _, name := range slices.Sorted(maps.Keys(source.Data)) {
		// Parse with a throwaway Ingress, so that its problem is discarded. That problem would show the ConfigMap's
		// value in an Event.
		scratch := parsedIngress{source: r.main.source}
		value, ok := scratch.template(annotations{name: strings.TrimSpace(source.Data[name])}, name)
		if !ok {
			return nil, &fault{"has a value that lbd cannot use under " + resource.Quote(name), "use one line, and only the variables that lbd's manual lists"}
		}
		headers = append(headers, l7.AuthHeader{Name: name, Value: value})
	}
	return headers, nil
}
