package preface

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

// sniRig has TLS backends that answer with their ports, and pools a and b, whose backends have the same names.
type sniRig struct {
	*rig.Rig
	pools string
}

func newSNIRig(t *testing.T, m rig.Mode) sniRig {
	t.Helper()
	r := rig.New(t, m)
	server, ip := r.AddServer("server")
	r.WriteCertificate(rig.ProxyName)
	certificate := rig.NewCertSet(t, "ca", time.Hour).Server.TLS
	for _, port := range []int{11, 12, 21, 31} {
		serve(t, tls.NewListener(listen(t, server, port), &tls.Config{Certificates: []tls.Certificate{certificate}}), func(*http.Request) string { return fmt.Sprint(port) })
	}
	serve(t, listen(t, server, 80), func(r *http.Request) string { return "80 " + r.Header.Get("X-Forwarded-Proto") })
	return sniRig{r, strings.ReplaceAll(`pools:
- {name: a, backends: [{name: one, address: "IP:11"}, {name: two, address: "IP:12"}]}
- {name: b, backends: [{name: one, address: "IP:21"}]}
- {name: shared, backends: [{name: shared, address: "IP:11"}]}
- {name: other, backends: [{name: other, address: "IP:31"}]}
- {name: web, backends: [{name: web, address: "IP:80"}]}
`, "IP", ip)}
}

// configure sets the services, in which VIP stands for the listen address.
func (r sniRig) configure(services string) {
	r.Config.Body = "services:" + strings.ReplaceAll(services, "VIP", rig.VIP) + "\n" + r.pools
}

func secure(conn net.Conn, name string) *tls.Conn {
	return tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true})
}

func (r sniRig) connect(port int, name string) *tls.Conn {
	r.T.Helper()
	return secure(dial(r.T, r.Client, at(rig.VIP, port)), name)
}

// splitHello sends its first record as several, each in two segments.
type splitHello struct {
	net.Conn
	sent bool
}

func (c *splitHello) Write(p []byte) (int, error) {
	if c.sent {
		return c.Conn.Write(p)
	}
	c.sent = true
	for content := range slices.Chunk(p[5:], 200) {
		for _, segment := range [][]byte{{22, 3, 1, 0, byte(len(content))}, content} {
			if _, err := c.Conn.Write(segment); err != nil {
				return 0, err
			}
			time.Sleep(time.Millisecond)
		}
	}
	return len(p), nil
}

func TestTheServerNamePicksThePool(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, []rig.Mode{rig.UsualMode, userspace}, func(t *testing.T, m rig.Mode) {
		r := newSNIRig(t, m)
		r.configure(`
- {name: strict, listen: "VIP:1", sni: &routes [{host: b.test, pool: b}, {host: "*.b.test", pool: shared}]}
- {name: fallback, listen: "*:2", sni: *routes, pool: other}
- {name: cleartext, listen: "VIP:3", sni: *routes, pool: web}
- {name: l7, listen: "VIP:4", sni: *routes, pool: web, l7: {` + rig.ProxyTLS + `}}
- {name: behind, listen: "VIP:5", sni: *routes, acceptProxy: ` + rig.ClientIP + `}`)
		r.StartLBD()
		awaitAllReady(r.Rig)

		for port := 1; port <= 4; port++ {
			expect(t, "an exact name", get(t, r.connect(port, "B.Test"), ""), "21")
			expect(t, "a wildcard", get(t, r.connect(port, "x.b.test"), ""), "11")
		}
		split := func(port int, name string) net.Conn {
			return secure(&splitHello{Conn: dial(t, r.Client, at(rig.VIP, port))}, name)
		}
		expect(t, "a split hello", get(t, split(1, "b.test"), ""), "21")
		expect(t, "another name", get(t, r.connect(2, "x.y.b.test"), ""), "31")
		expect(t, "no name", get(t, r.connect(2, ""), ""), "31")
		expect(t, "no TLS", get(t, dial(t, r.Client, at(rig.VIP, 3)), ""), "80 ")
		expect(t, "another name at L7", get(t, r.connect(4, "www.test"), ""), "80 https")
		expect(t, "a split hello at L7", get(t, split(4, "www.test"), ""), "80 https")
		expect(t, "no TLS at L7", get(t, dial(t, r.Client, at(rig.VIP, 4)), ""), "400")
		behind := dial(t, r.Client, at(rig.VIP, 5))
		_, err := io.WriteString(behind, "PROXY UNKNOWN\r\n")
		rig.Check(t, err)
		expect(t, "a hello after a PROXY header", get(t, secure(behind, "b.test"), ""), "21")

		r.ExpectNoResets()
		if err := r.connect(1, "www.test").Handshake(); err == nil || !strings.Contains(err.Error(), "unrecognized name") {
			t.Errorf("with no route and no pool, the handshake gives %v", err)
		}
		for _, input := range []string{"GET / HTTP/1.1\r\n\r\n", "\x16\x03\x01\x00\x04\x01\xff\xff\xff"} {
			conn := dial(t, r.Client, at(rig.VIP, 1))
			_, err := io.WriteString(conn, input)
			rig.Check(t, err)
			expectReset(t, conn)
		}
		expectCounted(r.Rig, "no_sni_route", 2)
		expectCounted(r.Rig, "bad_client_hello", 1)
	})
}

func TestEachSNIPoolHasItsOwnLifeCycle(t *testing.T) {
	rig.Parallel(t)
	const service = `
- {name: tls, listen: "VIP:1", balance: least-conn, sni: [{host: a.test, pool: a}, {host: shared.test, pool: shared}%s]}`
	r := newSNIRig(t, rig.NATAtTC)
	r.configure(fmt.Sprintf(service, ", {host: b.test, pool: b}"))
	r.StartLBD()
	awaitAllReady(r.Rig)

	conns := map[string][]net.Conn{} // by the backend's port
	for _, name := range append(slices.Repeat([]string{"a.test"}, 8), "b.test") {
		conn := r.connect(1, name)
		port := get(t, conn, "")
		conns[port] = append(conns[port], conn)
	}
	shared := r.connect(1, "shared.test")
	expect(t, "a backend of two pools", get(t, shared, ""), "11")
	series := func(pool, backend string) string {
		return fmt.Sprintf(`lbd_backend_connections{backend=%q,pool=%q,service="tls",tier="l4"}`, backend, pool)
	}
	open := rig.Metrics{series("a", "one"): 4, series("a", "two"): 4, series("b", "one"): 1, series("shared", "shared"): 1}
	r.Metrics().Expect(t, open)
	r.Metrics().Expect(t, rig.Metrics{
		`lbd_l4_connections_total{backend="one",service="tls"}`: 4, `lbd_l4_connections_total{backend="b/one",service="tls"}`: 1, `lbd_pool_required{pool="b"}`: 1,
	})
	if text := r.MustRun("status"); !rig.ContainsAll(text, "pool a  sni a.test", "pool b  sni b.test") {
		t.Errorf("the status lacks the routes:\n%s", text)
	}

	// A route that is removed keeps its connections, and so does a pool that is gone after a handover.
	r.configure(fmt.Sprintf(service, ""))
	r.Reload()
	if r.connect(1, "b.test").Handshake() == nil {
		t.Error("a removed route takes new connections")
	}
	r.Metrics().Expect(t, open)
	r.Config.Body = regexp.MustCompile(`- {name: b,.*\n`).ReplaceAllString(r.Config.Body, "")
	r.SaveConfig()
	done, err := admin.NewClient(r.Config.StateDir).Handover(t.Context(), admin.HandoverRequest{})
	rig.Check(t, err)
	r.TrackSuccessor(done.To)
	r.AwaitCleanExit()
	for _, port := range []string{"12", "21"} {
		expect(t, "after the handover", get(t, conns[port][0], ""), port)
	}

	r.MustRun("drain", "a/one")
	expect(t, "a new connection during a drain", get(t, r.connect(1, "a.test"), ""), "12")
	expect(t, "an old connection during a drain", get(t, conns["11"][0], ""), "11")
	r.MustRun("drain", "a/one", "--timeout", "0s")
	for _, conn := range conns["11"] {
		expectReset(t, conn)
	}
	expect(t, "the drained backend in its other pool", get(t, shared, ""), "11")
	open[series("a", "one")], open[series("a", "two")] = 0, 5
	eventually.True(t, rig.Patience, "the resets are counted", func() bool { return r.Status().Resets["drain_timeout"] == 4 })
	r.Metrics().Expect(t, open)
}

func TestRebalanceEvensOutAnSNIPool(t *testing.T) {
	rig.Parallel(t)
	r := newSNIRig(t, rig.UsualMode)
	r.configure(`
- {name: named, listen: "VIP:1", sni: [{host: a.test, pool: a}, {host: b.test, pool: b}]}`)
	r.StartLBD()
	awaitAllReady(r.Rig)
	r.MustRun("drain", "a/two")
	var clients sync.WaitGroup
	defer clients.Wait()
	for range 6 {
		conn := r.connect(1, "a.test")
		rig.Check(t, conn.Handshake())
		clients.Go(func() {
			if _, err := conn.Read(make([]byte, 1)); errors.Is(err, syscall.ECONNRESET) {
				_ = r.connect(1, "a.test").Handshake() // The report shows whether it has come back.
			}
		})
		defer conn.Close()
	}
	r.MustRun("undrain", "a/two")
	awaitAllReady(r.Rig)

	if report := r.MustRun("rebalance", "named", "--reset"); !strings.Contains(report, "pool a  l4 connections  skew 2.00 → 1.00") {
		t.Errorf("lbd rebalance says:\n%s", report)
	}
}

func TestAStoppedLBDNamesOnlyWhatTheKernelForwards(t *testing.T) {
	rig.Parallel(t)
	r := newSNIRig(t, rig.UsualMode)
	r.pools += "- {name: proxied, proxyProtocol: v2, backends: [{address: \"192.0.2.1:1\"}]}\n"
	r.configure(`
- {name: plain, listen: "VIP:1", pool: web}
- {name: named, listen: "VIP:2", sni: [{host: a.test, pool: a}], pool: web}
- {name: sending, listen: "VIP:3", pool: proxied}
- {name: l7, listen: "VIP:4", pool: web, l7: {}}
- {name: some, listen: "VIP:5", pool: web, acceptProxy: ` + rig.ClientIP + `}
- {name: passing, listen: "VIP:6", pool: web, l7: {fallback: passthrough}}`)
	r.StartLBD()
	rig.Check(t, r.LBD.Stop(syscall.SIGTERM))
	output, _ := r.Run(r.Command("status"))
	for port, want := range map[int]bool{1: true, 2: false, 3: false, 4: false, 5: true, 6: true} {
		if strings.Contains(output, at(rig.VIP, port)) != want {
			t.Errorf("port %d should be named: %v. lbd status says:\n%s", port, want, output)
		}
	}
}
