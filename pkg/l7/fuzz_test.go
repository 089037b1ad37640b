package l7_test

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// rawHead is the start line and the header lines of a message, as they were sent.
type rawHead []string

func readRawHead(r *bufio.Reader) (head rawHead, _ error) {
	for {
		line, err := r.ReadString('\n')
		if line = strings.TrimSuffix(line, "\r\n"); err != nil || line == "" {
			return head, err
		}
		head = append(head, line)
	}
}

// word returns a part of the start line.
func (h rawHead) word(i int) string { return strings.Split(h[0], " ")[i] }

func (h rawHead) get(name string) string {
	for _, line := range h[1:] {
		if n, value, _ := strings.Cut(line, ":"); strings.EqualFold(n, name) {
			return strings.Trim(value, " \t")
		}
	}
	return ""
}

// expectOnly fails if the head has a stray line break, or a header that is not among the names, which are in lower case.
func (h rawHead) expectOnly(t *testing.T, names []string) {
	for i, line := range h {
		name, _, _ := strings.Cut(line, ":")
		if strings.ContainsAny(line, "\r\n\x00") || i > 0 && !slices.Contains(names, strings.ToLower(name)) {
			t.Fatalf("the line %q has got into %q", line, h)
		}
	}
}

// reflector is a backend that reports each request, and puts its Answer header wherever a response can name a URL.
func reflector(tb testing.TB, requests chan<- rawHead) netip.AddrPort {
	listener := frametest.Listen(tb)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				in := bufio.NewReader(conn)
				for head, err := readRawHead(in); err == nil; head, err = readRawHead(in) {
					requests <- head
					fmt.Fprintf(conn, "HTTP/1.1 204 \r\nLocation: %s\r\nRefresh: 1; url=%[1]s\r\nSet-Cookie: a=1; Path=%[1]s; Domain=%[1]s\r\n\r\n", head.get("answer"))
				}
			}()
		}
	}()
	return listener.Address
}

// fromAddress is a connection from a client of the test's choice.
type fromAddress struct {
	net.Conn
	client string
}

func (c fromAddress) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(c.client), Port: 1} }

const (
	trustedClient, untrustedClient = "10.0.0.1", "192.0.2.1"
	// lastUser ends each htpasswd file.
	lastUser = "\nzed:{PLAIN}last\n"
)

// settingKind says what the fuzzer's setting is.
type settingKind uint8

const (
	rewriteTarget settingKind = iota
	rewriteHost
	absoluteRedirect
	relativeRedirect
	responseReplacement
	authTarget
	htpasswdFile
	pathPattern
	settingKinds
)

var (
	twoGroups = regexp.MustCompile(`(?s)^/app(.*?)(?:/(.*))?$`)
	slowHash  = regexp.MustCompile(`\$2.\$(0[5-9]|1)|rounds=\d{5}`)
	// reservedHeader matches the headers that this test uses itself, and those of framing, which the codec's fuzz tests cover.
	reservedHeader = regexp.MustCompile(`(?i)^(content-length|transfer-encoding|connection|upgrade|expect|authorization|x-forwarded-prefix)`)
	lineBreaks     = strings.NewReplacer("\r", "", "\n", "")
)

// route returns a route with the setting. ok is false if the setting is of no use, or would take too long.
func (kind settingKind) route(setting string) (route l7.Route, ok bool) {
	// The first filter shows the backend what lbd has made of the client's address and cookies.
	route = l7.Route{
		Name: "fuzzed", Pool: "pool", PathPattern: twoGroups, Filters: []l7.Filter{l7.TemplateRewrite{ForwardedPrefix: "$remote_addr <$cookie_a>"}},
		SessionPersistence: &l7.SessionPersistence{Cookie: l7.SessionCookie{Name: "s"}, Pinned: true, Secret: "secret", AbsoluteTimeout: time.Hour},
	}
	var filter l7.Filter
	switch template := l7.Template(setting); kind {
	case rewriteTarget:
		filter = l7.TemplateRewrite{Target: "/" + template}
	case rewriteHost:
		filter = l7.TemplateRewrite{Host: template}
	case absoluteRedirect:
		filter = l7.TemplateRedirect{Location: "https://b.test$1/" + template, KeepQuery: true}
	case relativeRedirect:
		filter = l7.TemplateRedirect{Location: "/$2" + template}
	case responseReplacement:
		byText, byPattern := l7.Replacement{From: "/app", To: template}, l7.Replacement{Pattern: twoGroups, To: template}
		filter = l7.ResponseRewrite{Location: byPattern, CookiePath: byText, CookieDomain: byPattern}
	case authTarget:
		filter = l7.ExternalAuth{Pool: "pool", URL: "http://auth.test/" + template, Headers: []l7.AuthHeader{{Name: "Auth", Value: template}}}
	case htpasswdFile:
		users, _ := l7.ParseUsers([]byte(setting + lastUser))
		filter = l7.BasicAuth{Users: users}
	default:
		if tree, err := syntax.Parse(setting, syntax.Perl); err != nil || limit.PatternSize(tree) > 1000 {
			return route, false
		}
		route.PathPattern, filter = regexp.MustCompile(setting), l7.RequestHeaders{}
	}
	route.Filters = append(route.Filters, filter)
	return route, !slowHash.MatchString(setting)
}

// dialogue is one request through the proxy.
type dialogue struct {
	kind                         settingKind
	setting, client, credentials string
	request, response            rawHead
	// forwarded holds what the backend got, with any auth request first.
	forwarded []rawHead
}

// FuzzFilters sends any request through a route with any template, htpasswd file or path pattern. headers has a "|" between its lines.
func FuzzFilters(f *testing.F) {
	const headers = `Host: a.test|Cookie: s=00112233445566778899aabbccddeeff.0; a=1|X-Forwarded-For: 198.51.100.1:80, ::ffff:10.0.0.2|X_Real_IP: 1|Answer: /app/a`
	for kind, settings := range [settingKinds][]string{
		rewriteTarget:       {"$2?a=$1&${arg_b}", "$uri/$remote_user/$cookie_a?"},
		rewriteHost:         {"$http_answer.$host:$server_port"},
		absoluteRedirect:    {"$2?from=$escaped_request_uri"},
		relativeRedirect:    {"$is_args$args"},
		responseReplacement: {"$scheme://$http_host$1$remote_user"},
		authTarget:          {"check$request_uri"},
		htpasswdFile: {
			"# users\nann:{PLAIN}one:a comment", "ann:{SHA}/gW83NxJKAEngaXxoqd8u1OY4QY=", "ann:{SSHA}/gW83NxJKAEngaXxoqd8u1OY4QY=", "\xff\xfea\x00",
			"ann:$apr1$salt$0123456789012345678901", "ann:abJnggxhB/yWI", "ann:$2y$04$" + strings.Repeat("a", 53), "ann:$5$rounds=1000$salt$" + strings.Repeat("a", 43),
		},
		pathPattern: {`(?is)^/App(/|$)(.*)`, `^/(a|b)[^/]*/.*\.png$`},
	} {
		for i, setting := range settings {
			f.Add(uint8(kind), i%2 == 0, setting, "/app/a%0d%0ab/./c.png?b=1", headers, "ann:one")
		}
	}
	f.Add(uint8(htpasswdFile), false, "ann:$6$", "/app", headers, "zed:last")
	requests := make(chan rawHead, 16)
	r := start(f, wire{}, wire{}.pool("pool", reflector(f, requests)), oneWorker)
	r.service.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}

	f.Fuzz(func(t *testing.T, kind uint8, trusted bool, setting, target, headers, credentials string) {
		d := dialogue{kind: settingKind(kind) % settingKinds, setting: setting, client: untrustedClient, credentials: credentials}
		if trusted {
			d.client = trustedClient
		}
		route, ok := d.kind.route(setting)
		service := r.service
		if service.Routes = []l7.Route{route}; !ok || r.Apply(l7.Config{Services: []l7.Service{service}, Pools: r.pools}) != nil {
			return
		}
		d.request = rawHead{"GET /" + lineBreaks.Replace(strings.TrimPrefix(target, "/")) + " HTTP/1.1", "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))}
		for line := range strings.SplitSeq(lineBreaks.Replace(headers), "|") {
			if line != "" && !reservedHeader.MatchString(line) {
				d.request = append(d.request, line)
			}
		}
		d.play(t, r.Proxy)
		for len(requests) > 0 {
			d.forwarded = append(d.forwarded, <-requests)
		}
		d.expectTextStaysText(t)
		d.expectOriginAndCookies(t)
		d.expectSettingIsKept(t, route)
	})
}

func (d *dialogue) play(t *testing.T, proxy *l7.Proxy) {
	near, far := net.Pipe()
	done := make(chan struct{})
	proxy.Start("web", fromAddress{far, d.client}, func() { close(done) })
	must(t, near.SetDeadline(time.Now().Add(frametest.Patience)))
	go func() { _, _ = io.WriteString(near, strings.Join(d.request, "\r\n")+"\r\n\r\n") }()
	var err error
	d.response, err = readRawHead(bufio.NewReader(near))
	near.Close()
	<-done
	must(t, err)
}

// expectTextStaysText checks that neither the setting nor the request has added a header, or broken a request line.
func (d *dialogue) expectTextStaysText(t *testing.T) {
	d.response.expectOnly(t, strings.Fields("date connection content-length content-type x-content-type-options location refresh set-cookie www-authenticate grpc-status grpc-message"))
	names := strings.Fields("host x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-prefix x-real-ip auth " +
		"x-original-url x-original-method x-sent-from x-auth-request-redirect x-request-id content-length")
	for _, line := range d.request[1:] {
		name, _, _ := strings.Cut(line, ":")
		names = append(names, strings.ToLower(name))
	}
	for _, head := range d.forwarded {
		if head.expectOnly(t, names); strings.Count(head[0], " ") != 2 || !strings.HasPrefix(head[0], "GET /") {
			t.Fatalf("the backend got %q", head)
		}
	}
}

// expectOriginAndCookies checks that only a trusted proxy can name another client, and that cookies are read as net/http reads them.
func (d *dialogue) expectOriginAndCookies(t *testing.T) {
	if d.response.word(1) != "204" {
		return
	}
	got := d.forwarded[len(d.forwarded)-1]
	chain := got.get("x-forwarded-for")
	if chain != d.client && (d.client == untrustedClient || !strings.HasSuffix(chain, ", "+d.client)) {
		t.Errorf("the backend got X-Forwarded-For %q from %s", chain, d.client)
	}
	if d.client == untrustedClient && got.get("x-real-ip")+got.get("x_real_ip")+got.get("x_forwarded_for") != "" {
		t.Errorf("the backend got %q from an untrusted client", got)
	}
	if !d.matches(twoGroups) || d.kind == pathPattern {
		return
	}
	address, cookie, _ := strings.Cut(got.get("x-forwarded-prefix"), " ")
	if _, err := netip.ParseAddr(address); err != nil || d.client == untrustedClient && address != d.client {
		t.Errorf("$remote_addr is %q for %s", address, d.client)
	}
	cookies, _ := http.ParseCookie(d.request.get("cookie"))
	if i := slices.IndexFunc(cookies, func(c *http.Cookie) bool { return c.Name == "a" }); i >= 0 && !cookies[i].Quoted && cookie != "<"+cookies[i].Value+">" {
		t.Errorf("$cookie_a is %s in %q", cookie, d.request.get("cookie"))
	}
}

func (d *dialogue) matches(pattern *regexp.Regexp) bool {
	path, _, _ := strings.Cut(d.request.word(1), "?")
	path, _, _ = strings.Cut(path, "#")
	return pattern.MatchString(l7.CleanPath(path))
}

// expectSettingIsKept checks what each kind of setting promises.
func (d *dialogue) expectSettingIsKept(t *testing.T, route l7.Route) {
	status, location := d.response.word(1), d.response.get("location")
	if status == "400" || status == "431" || status == "414" || status == "505" {
		return
	}
	matches := d.matches(route.PathPattern)
	if status == "204" && matches != (d.forwarded[len(d.forwarded)-1].get("x-forwarded-prefix") != "") {
		t.Errorf("the router and package regexp differ on whether %q matches %s", d.request[0], route.PathPattern)
	}
	if !matches {
		return
	}
	switch d.kind {
	case rewriteTarget, authTarget:
		for _, head := range d.forwarded[:min(len(d.forwarded), 1)] {
			if path, _, _ := strings.Cut(head.word(1), "?"); strings.Contains(path+"/", "/../") {
				t.Errorf("%q leads out of the target, to %q", d.request[0], path)
			}
		}
	case absoluteRedirect:
		if status == "302" && !strings.HasPrefix(location, "https://b.test/") {
			t.Errorf("the redirect leads to %q", location)
		}
	case relativeRedirect:
		if status == "302" && (!strings.HasPrefix(location, "/") || strings.HasPrefix(location, "//") || strings.HasPrefix(location, `/\`)) {
			t.Errorf("the redirect leads to %q", location)
		}
	case responseReplacement:
		if cookie := d.response.get("set-cookie"); !strings.Contains(d.setting+d.request.get("answer"), ";") && strings.Count(cookie, ";") > 2 {
			t.Errorf("the cookie has gained an attribute: %q", cookie)
		}
	case htpasswdFile:
		name, _, _ := strings.Cut(d.credentials, ":")
		ownLine := name == "zed" && !strings.Contains(d.setting, "zed") && !strings.HasPrefix(d.setting, "\xff\xfe") && !strings.HasPrefix(d.setting, "\xfe\xff")
		if admitted := status == "204"; ownLine && admitted != (d.credentials == "zed:last") {
			t.Errorf("%q gets %s, although no other line is about that user", d.credentials, status)
		}
	default:
	}
}
