package ingress

import (
	"reflect"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
)

// annotationSeeds has a "|" before each annotation. Together they use every syntax that a value can have.
var annotationSeeds = []string{
	"|use-regex=true|rewrite-target=/$2?a=$request_id|upstream-vhost=$service_name.$namespace|x-forwarded-prefix=/$1",
	"|allowlist-source-range=10.0.0.0/8, ::1|denylist-source-range=10.0.0.1|satisfy=any|auth-type=basic|auth-secret=shop/data|auth-realm=a",
	"|auth-url=http://a.shop.svc:80/$uri|auth-signin=https://$host/in?rd=$escaped_request_uri|auth-response-headers=A, B|auth-method=POST",
	"|auth-url=https://a.test|auth-cache-key=$remote_user|auth-cache-duration=200 202 10m, 401 1h30m|auth-proxy-set-headers=data",
	"|canary=true|canary-weight=5|canary-weight-total=10|canary-by-header=a|canary-by-header-pattern=^a.*|canary-by-cookie=a",
	"|affinity=cookie|affinity-mode=persistent|session-cookie-name=a|session-cookie-path=/|session-cookie-domain=a.test|session-cookie-max-age=60|session-cookie-samesite=None",
	"|upstream-hash-by=$cookie_a|upstream-hash-by-subset=true|upstream-hash-by-subset-size=2|backend-protocol=GRPCS",
	"|enable-cors=true|cors-allow-origin=https://*.a.test:8, http://b|cors-allow-methods=GET, PUT|cors-allow-headers=A|cors-expose-headers=*|cors-max-age=5",
	"|permanent-redirect=https://b.test$request_uri|permanent-redirect-code=308|temporal-redirect=/a|app-root=/app|from-to-www-redirect=true|server-alias=*.b.test, c.test",
	"|limit-rps=5|limit-rpm=60|limit-connections=2|limit-burst-multiplier=3|limit-allowlist=10.0.0.0/8|limit-rate=10|limit-rate-after=1|proxy-buffering=on|proxy-body-size=8m",
	"|proxy-next-upstream=error timeout http_503|proxy-next-upstream-tries=2|proxy-next-upstream-timeout=5|proxy-read-timeout=60|proxy-connect-timeout=1",
	"|proxy-redirect-from=~^http://(.*)|proxy-redirect-to=https://$1|proxy-cookie-domain=a.test $host|proxy-cookie-path=/ /app",
	"|mirror-target=https://b.test:8$request_uri|mirror-host=b.test|mirror-request-body=off|custom-http-errors=404,503|default-backend=a|custom-headers=shop/data",
	"|auth-tls-secret=shop/data|auth-tls-verify-client=optional|auth-tls-verify-depth=2|auth-tls-match-cn=CN=(a|auth-tls-error-page=https://b.test",
	"|backend-protocol=HTTPS|proxy-ssl-secret=shop/data|proxy-ssl-name=a.test|proxy-ssl-protocols=TLSv1.2|ssl-ciphers=ECDHE+AESGCM:!aNULL|ssl-passthrough=true|force-ssl-redirect=true",
	"|server-snippet=if ($a) { return 403 \"a;\"; } # b\n|configuration-snippet=more_set_headers 'A: b';",
}

var pathSeeds = []string{
	`/app(/|$)(.*)`, `/(?!(api|docs)/)(?!auth)(.*)`, `/app(/|$)(?!.*\.js$)(.*)`, `/(en|de)/v\d+/(?!admin)(.+)`, `/app/((?!secret).)*$`, `/app/(a)\1`, "/app/%2A/",
}

// FuzzIngress checks that an Ingress with any annotations and any path gives a model that the L7 tier accepts, that its
// problems fit in Events, and that it changes nothing for another host. It also compares the path with PCRE's reading of
// it, on the request path sample.
func FuzzIngress(f *testing.F) {
	for i, annotations := range annotationSeeds {
		f.Add(annotations, pathSeeds[i%len(pathSeeds)], "/app/a/secret.js")
	}
	f.Add("", `/app/((?!x?$).)*$`, "/app/a")
	c := new(cluster).services("a", "other/a")
	tls := c.secret(f, "data", "a.test")
	tls.Data["auth"], tls.Data["ca.crt"] = []byte("ann:{PLAIN}one"), tls.Data[corev1.TLSCertKey]
	c.ConfigMaps = []*corev1.ConfigMap{{ObjectMeta: c.meta("data"), Data: map[string]string{"A": "$host"}}}
	c.ingress("other/bystander", "bystander.example/ Prefix a")
	c.ingress("main", "a.test/ Prefix a")
	classes := Classes{"lbd": {Clients: DualStack, Settings: map[string]string{allowedResponseHeaders: "A", "enable-ssl-passthrough": "true"}}}
	bystander := func(m *model.Model) []model.Route {
		return slices.DeleteFunc(slices.Clone(routesOf(m)), func(r model.Route) bool { return r.Host != "bystander.example" })
	}
	alone, proxy := bystander(new(Translator).Translate(c.Set, classes)), newProxy(f)

	f.Fuzz(func(t *testing.T, annotations, path, sample string) {
		if !utf8.ValidString(annotations) || !utf8.ValidString(path) {
			return // The API has no such text.
		}
		c := cluster{Set: c.Set, clock: c.clock}
		c.Ingresses = slices.Clone(c.Ingresses)
		ing := withTLS(c.ingress("web", "a.test/ ImplementationSpecific a"), "data", "a.test")
		ing.Spec.Rules[0].HTTP.Paths[0].Path = path
		for annotation := range strings.SplitSeq(annotations, "|") {
			name, value, _ := strings.Cut(annotation, "=")
			ing.Annotations[annotationPrefix+name] = value
		}
		m := new(Translator).Translate(c.Set, classes)
		if err := proxy.Apply(configOf(m)); err != nil {
			t.Fatal(err)
		}
		checkMessages(t, m)
		if got := bystander(m); !reflect.DeepEqual(got, alone) {
			t.Errorf("another host's routes have become %+v", got)
		}
		compareWithPCRE(t, path, sample)
	})
}

// unmodelled matches what [backtracker] does not know: percent escapes, which lbd decodes first, and the name that it gives lookaheads.
var unmodelled = regexp.MustCompile(`%|<not>|` + lookaheadName)

// compareWithPCRE checks that a path matches what it would in PCRE, and at least that if lbd cannot compile it.
func compareWithPCRE(t *testing.T, path, sample string) {
	tree, err := syntax.Parse(pathFlags+strings.ReplaceAll(path, "(?!", "(?P<not>"), syntax.Perl)
	if err != nil || unmodelled.MatchString(path) || limit.PatternSize(tree) > 1000 || !utf8.ValidString(sample) || !strings.HasPrefix(sample, "/") {
		return
	}
	b := backtracker{text: []rune(sample)}
	want := false
	for start := range len(b.text) + 1 {
		want = want || b.match(tree.Simplify(), start, func(int) bool { return true })
	}
	if b.steps > maxSteps || countLookaheads(tree) != strings.Count(path, "(?!") {
		return
	}
	e := compilePath(path)
	if got := e.pattern.MatchString(sample) && (e.except == nil || !e.except.MatchString(sample)); got != want && (e.fault == nil || want) {
		t.Errorf("in PCRE it is %t that %s matches %q, but lbd has %s except %s", want, path, sample, e.pattern, e.except)
	}
}

func countLookaheads(re *syntax.Regexp) (n int) {
	for _, sub := range re.Sub {
		n += countLookaheads(sub)
	}
	if re.Name == "not" {
		n++
	}
	return n
}

// backtracker tries each way to match in turn, as PCRE does. A group named "not" is a negative lookahead.
type backtracker struct {
	text []rune
	// steps counts the work. The result means nothing once it has passed maxSteps.
	steps int
}

const maxSteps = 20_000

// match reports whether re matches from a position up to one for which rest returns true.
func (b *backtracker) match(re *syntax.Regexp, at int, rest func(at int) bool) bool {
	if b.steps++; b.steps > maxSteps {
		return false
	}
	first := func(then func(int) bool) bool { return b.match(re.Sub[0], at, then) }
	switch re.Op {
	case syntax.OpCapture:
		if re.Name == "not" {
			return !first(func(int) bool { return true }) && rest(at)
		}
		return first(rest)
	case syntax.OpConcat:
		if len(re.Sub) == 0 {
			return rest(at)
		}
		return first(func(next int) bool { return b.match(&syntax.Regexp{Op: syntax.OpConcat, Sub: re.Sub[1:]}, next, rest) })
	case syntax.OpAlternate:
		return slices.ContainsFunc(re.Sub, func(option *syntax.Regexp) bool { return b.match(option, at, rest) })
	case syntax.OpQuest:
		return first(rest) || rest(at)
	case syntax.OpStar, syntax.OpPlus:
		return first(func(next int) bool { return next > at && b.match(re, next, rest) || rest(next) }) || re.Op == syntax.OpStar && rest(at)
	case syntax.OpLiteral:
		got := string(b.text[at:min(at+len(re.Rune), len(b.text))])
		return (got == string(re.Rune) || re.Flags&syntax.FoldCase != 0 && strings.EqualFold(got, string(re.Rune))) && rest(at+len(re.Rune))
	case syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return at < len(b.text) && admits(re, b.text[at]) && rest(at+1)
	case syntax.OpEmptyMatch:
		return rest(at)
	default:
		return syntax.EmptyOpContext(b.runeAt(at-1), b.runeAt(at))&assertions[re.Op] != 0 && rest(at)
	}
}

var assertions = map[syntax.Op]syntax.EmptyOp{
	syntax.OpBeginLine: syntax.EmptyBeginLine, syntax.OpEndLine: syntax.EmptyEndLine,
	syntax.OpBeginText: syntax.EmptyBeginText, syntax.OpEndText: syntax.EmptyEndText,
	syntax.OpWordBoundary: syntax.EmptyWordBoundary, syntax.OpNoWordBoundary: syntax.EmptyNoWordBoundary,
}

func (b *backtracker) runeAt(i int) rune {
	if i < 0 || i >= len(b.text) {
		return -1
	}
	return b.text[i]
}

func admits(class *syntax.Regexp, c rune) bool {
	for bounds := range slices.Chunk(class.Rune, 2) {
		if class.Op == syntax.OpCharClass && bounds[0] <= c && c <= bounds[1] {
			return true
		}
	}
	return class.Op == syntax.OpAnyChar || class.Op == syntax.OpAnyCharNotNL && c != '\n'
}
