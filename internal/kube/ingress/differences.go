package ingress

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

// Difference is a way in which lbd, on purpose, treats an object otherwise than ingress-nginx. Unlike a problem, it gets no Event.
type Difference struct {
	Object     model.Origin
	Cause, Fix string
}

// deliberateDifferences holds the differences that can be found by looking at one Ingress alone. The argument a of
// applies holds the Ingress's annotations with the class's settings as defaults. If the config file gives a setting any
// value, the user has chosen, and a different default is not reported. The last table of docs/guides/ingress.md lists
// these differences.
var deliberateDifferences = []struct {
	applies    func(in *parsedIngress, a annotations) bool
	cause, fix string
}{
	{
		func(_ *parsedIngress, a annotations) bool { return a["proxy-body-size"] == "" },
		"request bodies have no limit, where ingress-nginx's default is 1 MiB",
		`add proxy-body-size: 1m to l7.ingress.settings, or "0" to keep it so`,
	},
	{
		func(_ *parsedIngress, a annotations) bool {
			return a["proxy-read-timeout"] == "" || a["proxy-send-timeout"] == ""
		},
		"a silent pod is awaited without a limit, where ingress-nginx's default is 60 s",
		`add proxy-read-timeout: "60" and proxy-send-timeout: "60" to l7.ingress.settings, or "0" to keep it so`,
	},
	{
		func(in *parsedIngress, _ annotations) bool { return len(in.tls) > 0 && in.settings()["hsts"] == "" },
		"responses get no Strict-Transport-Security header, which ingress-nginx sends by default",
		`add hsts: "true" to l7.ingress.settings, or "false" to keep it so`,
	},
	{
		func(in *parsedIngress, a annotations) bool {
			return in.redirectsToHTTPS(a) && a["preserve-trailing-slash"] == ""
		},
		"the redirect to HTTPS keeps a slash at the end of the URL, which ingress-nginx drops",
		`add preserve-trailing-slash: "false" to l7.ingress.settings, or "true" to keep it so`,
	},
	{
		func(in *parsedIngress, a annotations) bool {
			return a.is("ssl-passthrough", true) && in.settings()["enable-ssl-passthrough"] == ""
		},
		"ssl-passthrough takes effect, which in ingress-nginx needs the flag --enable-ssl-passthrough",
		`add enable-ssl-passthrough to l7.ingress.settings, as "true" if you run with that flag and otherwise as "false"`,
	},
	{
		func(in *parsedIngress, _ annotations) bool { return in.own["ssl-protocols"] != "" },
		"the annotation ssl-protocols takes effect, and ingress-nginx ignores it",
		"remove it if some clients need an older version",
	},
	{
		func(in *parsedIngress, a annotations) bool {
			return a["auth-tls-secret"] != "" && cmp.Or(a["auth-tls-verify-client"], "on") == "on" && !in.redirectsToHTTPS(a)
		},
		"cleartext requests get 403, where ingress-nginx lets them pass without a client certificate",
		"move those clients to HTTPS",
	},
	{
		func(_ *parsedIngress, a annotations) bool {
			return strings.EqualFold(a["affinity"], "cookie") || a["upstream-hash-by"] != ""
		},
		"each session or hash key moves to another pod once, when its client first reaches lbd",
		"switch at a quiet time, and do not split one user's requests between the two controllers",
	},
	{
		func(_ *parsedIngress, a annotations) bool { return a.is("service-upstream", true) },
		"requests go to the pods in spite of service-upstream, and not to the Service's address",
		"under a service mesh, make sure that the pods accept them",
	},
	{
		func(_ *parsedIngress, a annotations) bool {
			return a["proxy-http-version"] == "1.0" || a["connection-proxy-header"] != ""
		},
		"pods get HTTP/1.1 on connections that stay open, in spite of proxy-http-version or connection-proxy-header",
		"try the application through lbd, and then remove the annotation",
	},
	{
		func(in *parsedIngress, _ annotations) bool {
			return slices.ContainsFunc(in.rules, func(r rule) bool { return r.kind == segmentPrefix && r.path != "/" && r.path == in.rewriteTarget })
		},
		"a rewrite-target that equals a Prefix path rewrites nothing, where ingress-nginx rewrites the paths below it",
		"remove the annotation, or write the path as an expression",
	},
}

func (in *parsedIngress) redirectsToHTTPS(a annotations) bool {
	return a.is("force-ssl-redirect", true) || len(in.tls) > 0 && !a.is("ssl-redirect", false)
}

// Differences returns the differences that apply to the Ingresses of the last translation, in the order of the
// Ingresses' names.
func (t *Translator) Differences() (found []Difference) {
	all := slices.SortedFunc(maps.Values(t.ingresses), func(a, b *parsedIngress) int { return resource.CompareOrigins(a.ref, b.ref) })
	all = slices.DeleteFunc(all, func(in *parsedIngress) bool { return in.isCanary || in.isSolver() })
	for _, in := range all {
		a := in.class.withDefaults(in.own)
		for _, d := range deliberateDifferences {
			if in.unserved == "" && d.applies(in, a) {
				found = append(found, Difference{in.ref, d.cause, d.fix})
			}
		}
	}
	for _, class := range slices.Sorted(maps.Keys(t.last.RouteTables)) {
		found = append(found, matchingDifferences(slices.DeleteFunc(slices.Clone(all), func(in *parsedIngress) bool {
			_, inClass := slices.BinarySearchFunc(t.last.RouteTables[class].Objects, in.ref, resource.CompareOrigins)
			return !inClass
		}))...)
	}
	return found
}

// matchingDifferences finds the Ingresses of one class for which lbd and ingress-nginx would pick different rules.
func matchingDifferences(ingresses []*parsedIngress) (found []Difference) {
	hasRules, hasRoot := map[string]bool{}, map[string]bool{}
	for _, in := range ingresses {
		for _, r := range in.rules {
			hasRules[r.host] = hasRules[r.host] || r.kind != defaultBackend
			hasRoot[r.host] = hasRoot[r.host] || r.kind == defaultBackend || r.kind == segmentPrefix && r.path == "/"
		}
	}
	fallsThrough := func(host string) bool {
		return !hasRoot[host] && (hasRules[""] || host != wildcardFor(host) && hasRules[wildcardFor(host)])
	}
	missesSlash := func(r rule) bool {
		return len(r.path) > 1 && strings.HasSuffix(r.path, "/") && (r.kind == exactPath || r.kind == stringPrefix && hasRoot[r.host])
	}
	for _, in := range ingresses {
		if slices.ContainsFunc(in.hosts, fallsThrough) {
			found = append(found, Difference{in.ref,
				"a path that its host has no rule for goes on to the rules with a wildcard or no host, where ingress-nginx uses the default backend",
				`give the host a rule for "/"`})
		}
		if slices.ContainsFunc(in.rules, missesSlash) {
			found = append(found, Difference{in.ref,
				"a request for one of its paths without the last slash goes to another rule or gets 404, where ingress-nginx redirects it",
				"make that path a Prefix, if clients leave the slash out"})
		}
	}
	return found
}

// TrimToClass returns a copy of an Ingress with only its identity and its class. The class is in ingressClassName even
// if it came from the older annotation.
func TrimToClass(o *networkingv1.Ingress) *networkingv1.Ingress {
	return &networkingv1.Ingress{ObjectMeta: resource.IdentityOf(o), Spec: networkingv1.IngressSpec{IngressClassName: new(classOf(o))}}
}

// NginxSelector selects the objects that ingress-nginx's chart and manifests install.
const NginxSelector = "app.kubernetes.io/name=ingress-nginx"

// settingsElsewhere holds the keys of ingress-nginx's ConfigMap that lbd configures outside l7.ingress.settings, each
// with the advice on what to set instead.
var settingsElsewhere = map[string]string{
	"use-forwarded-headers": "list the proxies in l7.trustedProxies",
	"enable-real-ip":        "list the proxies in l7.trustedProxies",
	"proxy-real-ip-cidr":    "list those networks in l7.trustedProxies or acceptProxy",
	"use-proxy-protocol":    "list the proxies in acceptProxy",
}

// CompareConfigMap returns the differences between one of ingress-nginx's ConfigMaps and the services of a class.
// They never include a value, which may hold a password.
func CompareConfigMap(m *corev1.ConfigMap, services []model.Service) (found []Difference) {
	differ := func(cause, fix string) {
		found = append(found, Difference{sourceOf(model.KindConfigMap, &m.ObjectMeta).ref, cause, fix})
	}
	named := func(suffixes ...string) bool {
		return slices.ContainsFunc(suffixes, func(s string) bool { return strings.HasSuffix(m.Name, s) })
	}
	if named("-tcp", "-udp", "tcp-services", "udp-services") && len(m.Data) > 0 {
		differ("lbd does not read the ports that it lists", "give each a service in the config file, whose pool has endpoints")
	}
	if !named("controller", "nginx-configuration") {
		return found
	}

	settings, known := services[0].L7.Ingress.Settings, SettingNames()
	behindProxy := slices.ContainsFunc(services, func(s model.Service) bool { return len(s.L7.TrustedProxies)+len(s.AcceptProxy) > 0 })
	var missing []string
	for _, name := range slices.Sorted(maps.Keys(m.Data)) {
		switch value := strings.TrimSpace(m.Data[name]); {
		case slices.Contains(known, name):
			if value != strings.TrimSpace(settings[name]) {
				differ(fmt.Sprintf("its %s is missing from l7.ingress.settings, or has another value there", name), "copy it")
			}
		case value == "" || value == "false" || name == "allow-snippet-annotations" || name == "annotations-risk-level":
		case settingsElsewhere[name] == "":
			missing = append(missing, name)
		case !behindProxy:
			differ(fmt.Sprintf("it has %s, and lbd would take a proxy in front of it for the client", name), settingsElsewhere[name])
		}
	}
	if len(missing) > 0 {
		differ("lbd has no settings named "+strings.Join(missing, ", "), "see whether the config file has a key for each, or whether you can do without it")
	}
	return found
}
