// Package h2spec_test runs the h2spec conformance suite against the L7 tier.
package h2spec_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/summerwind/h2spec/config"
	"github.com/summerwind/h2spec/generic"
	"github.com/summerwind/h2spec/hpack"
	"github.com/summerwind/h2spec/http2"
	"github.com/summerwind/h2spec/spec"

	"github.com/lbd/lbd/pkg/l7"
)

const cases = 145

func TestCleartext(t *testing.T) {
	// The port serves HTTP/1.1 too, so a wrong preface is a bad request in that
	// protocol. It gets 400, and then the close that RFC 9113, 3.4 asks for.
	check(t, nil, "http2/3.5/2")
}

func TestTLS(t *testing.T) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	check(t, &tls.Config{Certificates: lender.TLS.Certificates})
}

func check(t *testing.T, secure *tls.Config, explained ...string) {
	settings := &config.Config{
		Host: "127.0.0.1", Port: startProxy(t, secure), Path: "/", TLS: secure != nil, Insecure: true,
		Timeout: 10 * time.Second, MaxHeaderLen: 4000,
	}
	passed := 0
	for _, suite := range []*spec.TestGroup{generic.Spec(), http2.Spec(), hpack.Spec()} {
		suite.Test(settings)
		passed += suite.PassedCount
		eachResult(suite, func(id string, result *spec.TestResult) {
			if result.Error != nil && !slices.Contains(explained, id) {
				t.Errorf("%s, %s: %v", id, result.TestCase.Desc, result.Error)
			}
		})
	}
	t.Logf("%d of %d passed", passed, cases)
	if passed < cases-len(explained) {
		t.Errorf("want at least %d", cases-len(explained))
	}
}

func eachResult(group *spec.TestGroup, f func(id string, result *spec.TestResult)) {
	for _, test := range group.Tests {
		if test.Result != nil {
			f(fmt.Sprintf("%s/%d", group.ID(), test.Result.Sequence), test.Result)
		}
	}
	for _, child := range group.Groups {
		eachResult(child, f)
	}
}

func startProxy(t *testing.T, secure *tls.Config) (port int) {
	backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		// Several cases send a request and then a fault, and take a response that
		// comes between the two for a miss.
		select {
		case <-r.Context().Done():
		case <-time.After(100 * time.Millisecond):
		}
		_, _ = io.WriteString(w, "a body of some length")
	}))
	t.Cleanup(backend.Close)

	proxy := l7.New(l7.Options{})
	t.Cleanup(proxy.Close)
	err := proxy.Apply(l7.Config{
		Services: []l7.Service{{Name: "web", Pool: "web", TLS: secure}},
		Pools:    []l7.Pool{{Name: "web", Backends: []l7.Backend{{Address: netip.MustParseAddrPort(backend.Listener.Addr().String()), Weight: 1}}}},
	})
	if err != nil {
		t.Fatal(err)
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go proxy.Serve("web", conn)
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}
