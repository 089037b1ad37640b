package ingress

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

const (
	annotationPrefix = "nginx.ingress.kubernetes.io/"
	classAnnotation  = "kubernetes.io/ingress.class"
)

// ReadsAnnotation reports whether an annotation can affect a translation.
func ReadsAnnotation(key string) bool {
	return key == classAnnotation || strings.HasPrefix(key, annotationPrefix)
}

// canaryRules holds the annotations that say which requests a canary takes.
var canaryRules = []string{
	"canary-by-cookie", "canary-by-header", "canary-by-header-pattern", "canary-by-header-value",
	"canary-weight", "canary-weight-total",
}

var implemented = append([]string{
	"backend-protocol", "canary", "force-ssl-redirect", "proxy-next-upstream", "proxy-next-upstream-tries", "ssl-redirect",
}, canaryRules...)

// harmless holds those that tune nginx, and change neither who may ask, nor which
// Service answers, nor what it is sent. docs/guides/ingress.md lists them.
var harmless = []string{
	"client-body-buffer-size", "connection-proxy-header", "enable-access-log", "enable-opentelemetry",
	"enable-opentracing", "enable-rewrite-log", "http2-push-preload", "load-balance",
	"opentelemetry-operation-name", "opentelemetry-trust-incoming-span", "opentracing-trust-incoming-span",
	"proxy-body-size", "proxy-buffer-size", "proxy-buffering", "proxy-buffers-number", "proxy-busy-buffers-size",
	"proxy-connect-timeout", "proxy-http-version", "proxy-max-temp-file-size", "proxy-next-upstream-timeout",
	"proxy-read-timeout", "proxy-request-buffering", "proxy-send-timeout", "service-upstream",
}

// annotations holds those under the prefix, without it. An empty value counts as none.
type annotations map[string]string

func annotationsOf(all map[string]string) annotations {
	a := annotations{}
	for key, value := range all {
		if name, ok := strings.CutPrefix(key, annotationPrefix); ok {
			if a[name] = strings.TrimSpace(value); name == "whitelist-source-range" {
				a[name] = value // white space alone shuts every client out
			}
		}
	}
	return a
}

// unsupported returns the annotations that would have an effect which lbd cannot give,
// and warns of those that it ignores.
func (e *entry) unsupported(a effects) (refused []string) {
	var tuning, foreign []string
	dependent := map[string][]string{} // by the annotation that they lack
	for _, name := range slices.Sorted(maps.Keys(a.annotations)) {
		switch lacks := a.missingSwitch(name); {
		case slices.Contains(implemented, name), a.isNeutral(name):
		case slices.Contains(harmless, name):
			tuning = append(tuning, name)
		case slices.Contains(unread, name):
			foreign = append(foreign, name)
		case lacks != "":
			dependent[lacks] = append(dependent[lacks], name)
		default:
			refused = append(refused, name)
		}
	}
	if len(tuning) > 0 {
		e.warn(IgnoredAnnotation, "lbd ignores %s, which only tunes nginx; nothing need be done", listed(tuning))
	}
	if len(foreign) > 0 {
		e.warn(IgnoredAnnotation, "lbd ignores %s, as ingress-nginx does; remove it", listed(foreign))
	}
	for lacks, names := range dependent {
		e.warn(IgnoredAnnotation, "%s has no effect without %s, in ingress-nginx too; remove it", listed(names), lacks)
	}
	return refused
}

// guardsWholeHost reports whether nginx applies an annotation to every path of a host, and
// may turn clients away by it. lbd does not read snippets, so it assumes that each does.
func guardsWholeHost(name string) bool {
	return name == "server-snippet" || strings.HasPrefix(name, "auth-tls-")
}

// readAnnotations fills in the settings, and says what is wrong with them.
func (e *entry) readAnnotations(a annotations, refused []string) {
	marked, ok := a.boolean("canary", false)
	if e.isCanary = marked || !ok; !ok {
		e.mayBeMain = true
		e.refuseValue(a, "canary", "is neither true nor false", "write one of those")
	}
	if len(refused) > 0 {
		cause := "lbd does not implement " + listed(refused)
		e.unserved = shorten(notServed+cause, maxMessageBytes)
		e.warnUnserved(UnsupportedAnnotation, cause, "do that in the backend and remove the annotation, or use another class")
	}
	if e.isCanary {
		e.readCanary(a) // the rest is the main Ingress's to say
		return
	}
	if i := slices.IndexFunc(refused, guardsWholeHost); i >= 0 {
		e.hostGuard = annotationPrefix + shorten(refused[i], maxQuotedBytes)
	}

	// Flagger has parked canaries with "false" and a weight of 0.
	idle := slices.DeleteFunc(slices.Clone(canaryRules), func(name string) bool { return a[name] == "" || a[name] == "0" })
	if len(idle) > 0 {
		e.warn(IgnoredAnnotation, `%s has no effect, since this is no canary; set %scanary to "true"`, listed(idle), annotationPrefix)
	}
	if e.redirects, ok = a.boolean("ssl-redirect", true); !ok {
		e.warn(InvalidAnnotation, "%s is neither true nor false, so it counts as true; write one of those", a.cite("ssl-redirect"))
	}
	if e.alwaysRedirects, ok = a.boolean("force-ssl-redirect", false); !ok {
		e.refuseValue(a, "force-ssl-redirect", "is neither true nor false", "write one of those")
	}
	switch e.protocol = Protocol(strings.ToUpper(a["backend-protocol"])); e.protocol {
	case HTTP, HTTPS, GRPC, GRPCS:
	case "":
		e.protocol = HTTP
	default:
		e.refuseValue(a, "backend-protocol", "is not one that lbd speaks", "use HTTP, HTTPS, GRPC or GRPCS")
	}
	e.readRetry(a)
}

// boolean returns the fallback for a bad value too.
func (a annotations) boolean(name string, fallback bool) (value, ok bool) {
	value, err := strconv.ParseBool(a[name])
	if err != nil {
		return fallback, a[name] == ""
	}
	return value, true
}

func (a annotations) integer(name string, fallback int) (value int, ok bool) {
	n, err := strconv.ParseInt(a[name], 10, 32)
	if err != nil {
		return fallback, a[name] == ""
	}
	return int(n), true
}

// cite returns an annotation and its value, for a message.
func (a annotations) cite(name string) string { return annotationPrefix + name + " " + quote(a[name]) }

// listed returns some annotations' names, for a message.
func listed(names []string) string {
	const most = 8
	text := annotationPrefix + strings.Join(names[:min(len(names), most)], ", ")
	if len(names) > most {
		text += " and " + strconv.Itoa(len(names)-most) + " more"
	}
	return text
}
