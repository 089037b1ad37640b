package probe_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
)

// brief is the timeout of probes that are meant to time out.
const brief = 300 * time.Millisecond

func health(kind model.ProbeType) model.Health {
	h := model.Health{Type: kind, Interval: 20 * time.Millisecond, Timeout: time.Minute}
	if kind == model.ProbeHTTP {
		h.Path = "/readyz"
	}
	return h
}

func addressOf(l net.Listener) netip.AddrPort {
	return netip.MustParseAddrPort(l.Addr().String())
}

// listen returns a listener that accepts nothing, as a frozen process's does.
func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	return l
}

// serveRaw reads the start of each connection, and then hands it to reply.
func serveRaw(t *testing.T, reply func(*net.TCPConn)) netip.AddrPort {
	l := listen(t)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = conn.Read(make([]byte, 4096))
				reply(conn.(*net.TCPConn))
			}()
		}
	}()
	return addressOf(l)
}

// say sends text, and keeps the connection open for as long as the probe does.
func say(text string) func(*net.TCPConn) {
	return func(conn *net.TCPConn) {
		_, _ = io.WriteString(conn, text)
		_, _ = io.Copy(io.Discard, conn)
	}
}

// serveTLS returns a server, and settings that trust it.
func serveTLS(t *testing.T, handler http.HandlerFunc) (*httptest.Server, *tls.Config) {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return server, &tls.Config{RootCAs: roots}
}

// expect makes one probe and checks its reports. A detail that ends in "..."
// is a prefix.
func expect(t *testing.T, p *probe.Prober, backend netip.AddrPort, outcome pool.Outcome, detail string) {
	t.Helper()
	var reports []pool.Probe
	p.Probe(t.Context(), backend, func(r pool.Probe) { reports = append(reports, r) })
	checkVerdict(t, reports, backend, outcome, detail)
	if (reports[0].Outcome == pool.Pending) != (outcome != pool.Silent) {
		t.Errorf("reports are %+v; the first should be pending just if the backend answered", reports)
	}
}

// expectInBatchToo is like expect, and then checks that the probes of a batch get the same verdict.
func expectInBatchToo(t *testing.T, p *probe.Prober, backend netip.AddrPort, outcome pool.Outcome, detail string) {
	t.Helper()
	expect(t, p, backend, outcome, detail)
	for _, reports := range p.ProbeInBatch(t.Context(), times(probe.MinBatch, backend)...) {
		checkVerdict(t, reports, backend, outcome, detail)
	}
}

func times(n int, backend netip.AddrPort) []netip.AddrPort {
	return slices.Repeat([]netip.AddrPort{backend}, n)
}

func checkVerdict(t *testing.T, reports []pool.Probe, backend netip.AddrPort, outcome pool.Outcome, detail string) {
	t.Helper()
	got := reports[len(reports)-1]
	prefix, open := strings.CutSuffix(detail, "...")
	if matches := got.Detail == detail || open && strings.HasPrefix(got.Detail, prefix); !matches || got.Outcome != outcome {
		t.Errorf("verdict %v %q, want %v %q", got.Outcome, got.Detail, outcome, detail)
	}
	if answered := outcome != pool.Silent; got.Address != backend || got.Heard.IsZero() == answered || !got.Reached {
		t.Errorf("reports are %+v; the host should be reached, and answered should be %v", reports, answered)
	}
}

func TestAClosedPortIsRefused(t *testing.T) {
	l := listen(t)
	l.Close()
	for _, kind := range []model.ProbeType{model.ProbeTCP, model.ProbeHTTP, model.ProbeGRPC} {
		expectInBatchToo(t, probe.New(health(kind)), addressOf(l), pool.Refused, "connection refused")
	}
}

func TestAFrozenServerIsSilent(t *testing.T) {
	frozen := addressOf(listen(t))
	for _, kind := range []model.ProbeType{model.ProbeHTTP, model.ProbeGRPC} {
		for _, settings := range []*tls.Config{nil, {}} {
			h := health(kind)
			h.Timeout, h.TLS = brief, settings
			expectInBatchToo(t, probe.New(h), frozen, pool.Silent, "no answer in 300ms")
		}
	}
}

func TestTCPNeedsOnlyTheHandshake(t *testing.T) {
	expectInBatchToo(t, probe.New(health(model.ProbeTCP)), addressOf(listen(t)), pool.Passed, "")
}

func TestTheHealthPortReplacesTheBackends(t *testing.T) {
	closed, h := listen(t), health(model.ProbeTCP)
	h.Port = addressOf(listen(t)).Port()
	closed.Close()
	expectInBatchToo(t, probe.New(h), addressOf(closed), pool.Passed, "")
}
