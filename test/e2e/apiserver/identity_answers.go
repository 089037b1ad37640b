package apiserver

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// apiRequest is a request to the API.
type apiRequest struct{ method, path, body string }

var (
	whoAmI = apiRequest{
		http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews",
		`{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`,
	}
	// After whoAmI come one request that only admins may make, and one that anyone may.
	apiRequests = []apiRequest{whoAmI, {http.MethodGet, "/api/v1/namespaces/default", ""}, {http.MethodGet, "/version", ""}}

	timestamp = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)
)

// anyTime replaces each timestamp in a body.
const anyTime = "2000-01-01T00:00:00Z"

// apiAnswer is a response without the parts that differ each time.
type apiAnswer struct {
	Status int
	Header http.Header
	Body   string
}

// authResult says whom the server took the caller for. The answer must be one to whoAmI.
func (a apiAnswer) authResult() authResult {
	var review authenticationv1.SelfSubjectReview
	switch {
	case a.Status == http.StatusUnauthorized:
		return unauthorized
	case a.Status == http.StatusForbidden && strings.Contains(a.Body, "system:anonymous"):
		return anonymous
	case a.Status == http.StatusForbidden:
		return forbidden
	case a.Status == http.StatusCreated && json.Unmarshal([]byte(a.Body), &review) == nil:
		return authResult(review.Status.UserInfo.Username)
	}
	return authResult(fmt.Sprintf("(%d: %s)", a.Status, a.Body))
}

// apiClient is a caller on one path to the API.
type apiClient struct {
	http.RoundTripper
	apiPath apiPath
	version httpVersion
	caller  apiCaller
}

func (f *frontProxyRig) transport(w apiPath, version httpVersion, as controlplane.Credentials) *http.Transport {
	config := &tls.Config{RootCAs: f.CA.Roots(), ServerName: kuberig.APIName}
	if as.Certificate != nil {
		// Like client-go, show it whichever authorities the server asks for.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &as.Certificate.TLS, nil }
	}
	transport := &http.Transport{DialContext: w.from.Dial, TLSClientConfig: config, Protocols: new(http.Protocols), ResponseHeaderTimeout: rig.Patience}
	transport.Protocols.SetHTTP1(version == overHTTP1)
	transport.Protocols.SetHTTP2(version == overHTTP2)
	return transport
}

func (f *frontProxyRig) client(t *testing.T, w apiPath, version httpVersion, c apiCaller) apiClient {
	transport := f.transport(w, version, c.Credentials)
	t.Cleanup(transport.CloseIdleConnections)
	return apiClient{transport, w, version, c}
}

// connection returns a client that uses one connection, and never opens another.
func (f *frontProxyRig) connection(t *testing.T, w apiPath, version httpVersion, c apiCaller) apiClient {
	t.Helper()
	conn, err := f.transport(w, version, c.Credentials).NewClientConn(t.Context(), "https", w.address)
	rig.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	return apiClient{conn, w, version, c}
}

func (c apiClient) ask(q apiRequest, extra http.Header) (apiAnswer, error) {
	request, err := http.NewRequest(q.method, "https://"+c.apiPath.address+q.path, strings.NewReader(q.body))
	if err != nil {
		return apiAnswer{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.caller.Token != "" {
		request.Header.Set("Authorization", "Bearer "+c.caller.Token)
	}
	maps.Copy(request.Header, c.caller.header)
	maps.Copy(request.Header, extra)
	response, err := c.RoundTrip(request)
	if err != nil {
		return apiAnswer{}, fmt.Errorf("%s %s, %s: %w", q.method, q.path, c.apiPath.name, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)

	if peer := response.TLS.PeerCertificates[0].DNSNames[0]; !strings.HasPrefix(peer, c.apiPath.peer) || response.Proto != string(c.version) {
		err = errors.Join(err, fmt.Errorf("%s answered over %s, want %s over %s", peer, response.Proto, c.apiPath.peer, c.version))
	}
	for _, unique := range []string{"Date", "Audit-Id"} {
		for i := range response.Header[unique] {
			response.Header[unique][i] = "any"
		}
	}
	return apiAnswer{response.StatusCode, response.Header, timestamp.ReplaceAllString(string(body), anyTime)}, err
}

func (c apiClient) mustAsk(t *testing.T, q apiRequest, extra http.Header) apiAnswer {
	t.Helper()
	a, err := c.ask(q, extra)
	rig.Check(t, err)
	return a
}

// forgeries returns headers with which a caller claims to be someone else.
func forgeries(version httpVersion) map[string]http.Header {
	all := map[string]http.Header{
		"a forged user": {
			"X-Remote-User": {"mallory"}, "X-Remote-Group": {"system:masters"}, "X-Remote-Uid": {"0"}, "X-Remote-Extra-Scope": {"all"},
		},
		"forged additions": {
			"x-remote-group": {"system:masters", "other"}, "X-REMOTE-UID": {"0"},
			"X-Remote-Extra-Authentication.kubernetes.io%2fcredential-id": {"X509SHA256=00"},
		},
	}
	if version == overHTTP1 {
		all["the identity as hop-by-hop"] = http.Header{"Connection": {"X-Remote-User, X-Remote-Group"}}
	}
	return all
}

// testAnswers compares each caller's answers directly and through lbd. lbd must balance only over servers
// with the flags of the direct one.
func (f *frontProxyRig) testAnswers(t *testing.T, direct apiPath, callers []apiCaller) {
	inBothVersions(t, func(t *testing.T, version httpVersion) {
		for _, c := range callers {
			t.Run(c.name, func(t *testing.T) {
				f.compareAnswers(t, f.client(t, direct, version, c), f.client(t, f.proxied, version, c))
			})
		}
	})
}

func (f *frontProxyRig) compareAnswers(t *testing.T, direct, proxied apiClient) {
	expect := func(what string, want, got apiAnswer) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", what, diff)
		}
	}
	for _, q := range apiRequests {
		expect(q.path+" through L7", direct.mustAsk(t, q, nil), proxied.mustAsk(t, q, nil))
	}

	honest := direct.mustAsk(t, whoAmI, nil)
	if got := honest.authResult(); got != direct.caller.want {
		t.Errorf("direct, the caller is %s, want %s", got, direct.caller.want)
	}
	for name, header := range forgeries(direct.version) {
		expect(name+" through L7", honest, proxied.mustAsk(t, whoAmI, header))

		// The one difference: a server believes whoever holds the front proxy's
		// key, and lbd does not. It also shows that the forgery could work.
		got := direct.mustAsk(t, whoAmI, header)
		if user := header.Get("X-Remote-User"); user == "" || direct.caller.Certificate != f.FrontProxy {
			expect(name+" direct", honest, got)
		} else if got.authResult() != authResult(user) {
			t.Errorf("direct, the front proxy's certificate with %s is %s, want %s", name, got.authResult(), user)
		}
	}
}

// testPassthrough calls from an address that is not selected for the L7 tier.
func (f *frontProxyRig) testPassthrough(t *testing.T, callers []apiCaller) {
	kernel := apiPath{"l4", f.Rig.Client, f.proxied.address, "cp-"}
	for _, c := range callers {
		if got := f.client(t, kernel, overHTTP2, c).mustAsk(t, whoAmI, nil).authResult(); got != c.want {
			t.Errorf("with %s, the caller is %s, want %s", c.name, got, c.want)
		}
	}
}

// testMixedCallers has everyone call at once, so that they share lbd's
// connections to all three servers.
func (f *frontProxyRig) testMixedCallers(t *testing.T, callers []apiCaller) {
	const rounds = 10
	var group errgroup.Group
	for _, version := range httpVersions {
		for _, c := range callers {
			client := f.client(t, f.proxied, version, c)
			group.Go(func() error {
				for range rounds {
					a, err := client.ask(whoAmI, nil)
					if err != nil {
						return fmt.Errorf("%s: %w", c.name, err)
					}
					if got := a.authResult(); got != c.want && (c.want != anonymous || got != unauthorized) {
						return fmt.Errorf("with %s over %s, the caller is %s, want %s", c.name, version, got, c.want)
					}
				}
				return nil
			})
		}
	}
	rig.Check(t, group.Wait())

	m := f.Rig.Metrics()
	for _, s := range f.Servers {
		if m.Sum("lbd_l7_requests_total", fmt.Sprintf("backend=%q", s.Name)) == 0 {
			t.Errorf("%s had no request", s.Name)
		}
	}
}

// testExpiry lets a certificate, or its issuer's, expire between two requests.
func (f *frontProxyRig) testExpiry(t *testing.T) {
	// A busy machine may need longer to make the first requests in time.
	for lifetime := 2 * time.Second; lifetime < rig.Patience; lifetime *= 2 {
		expiry := time.Now().Add(lifetime).Truncate(time.Second)
		clients := f.expiringClients(t, expiry)
		var before []authResult
		for _, c := range clients {
			a, err := c.ask(whoAmI, nil)
			rig.Check(t, err)
			before = append(before, a.authResult())
		}
		if time.Now().After(expiry) {
			continue
		}

		time.Sleep(time.Until(expiry.Add(time.Second))) // The last second counts in full.
		for i, c := range clients {
			if after := c.mustAsk(t, whoAmI, nil).authResult(); before[i] != authResult(jane.Name) || after != c.caller.want {
				t.Errorf("%s, over %s, with %s: the caller was %s and is %s, want %s and %s",
					c.apiPath.name, c.version, c.caller.name, before[i], after, jane.Name, c.caller.want)
			}
		}
		return
	}
	t.Fatal("every certificate expired before its first use")
}

func (f *frontProxyRig) expiringClients(t *testing.T, expiry time.Time) (clients []apiClient) {
	t.Helper()
	issuer, err := f.CA.Intermediate(pki.Subject{Name: "short-lived", NotAfter: expiry})
	rig.Check(t, err)
	leaf := rig.Issue(t, f.CA, pki.Subject{Name: jane.Name, NotAfter: expiry})
	for _, c := range []apiCaller{
		{name: "a certificate that expires", Credentials: controlplane.Credentials{Certificate: leaf}, want: unauthorized},
		{name: "an issuer that expires", Credentials: controlplane.Credentials{Certificate: rig.Issue(t, issuer, jane)}, want: unauthorized},
		{name: "a token besides", Credentials: controlplane.Credentials{Certificate: leaf, Token: controlplane.UserToken}, want: "tom"},
	} {
		for _, version := range httpVersions {
			clients = append(clients, f.connection(t, f.direct, version, c), f.connection(t, f.proxied, version, c))
		}
	}
	return clients
}
