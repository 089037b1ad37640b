package probe_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
)

func TestOnlyTheBackendsOwnHostCountsAsReached(t *testing.T) {
	l := labtest.New(t)
	node, router, backend, near, far := l.Host("node"), l.Router("router"), l.Host("backend"), l.Segment("near"), l.Segment("far")
	near.Join(node, "eth0", "10.0.0.1/24", "fd00::1/64")
	near.Join(router, "eth0", "10.0.0.254/24", "fd00::254/64")
	far.Join(router, "eth1", "10.1.0.254/24", "fd01::254/64")
	far.Join(backend, "eth0", "10.1.0.1/24", "fd01::1/64")
	node.AddRoute("0.0.0.0/0", "10.0.0.254")
	node.AddRoute("::/0", "fd00::254")
	backend.AddRoute("0.0.0.0/0", "10.1.0.254")
	backend.AddRoute("::/0", "fd01::254")
	const closed, byBackend, byRouter, byNode = 1, 2, 3, 4
	reject(t, backend, "input", "2")
	reject(t, router, "forward", "3")
	reject(t, node, "output", "4")

	var probing sync.WaitGroup // Some refusals come only after a second SYN.
	defer probing.Wait()
	for _, ip := range []string{"10.1.0.1", "fd01::1"} {
		for port, want := range map[uint16]bool{closed: true, byBackend: true, byRouter: false, byNode: false} {
			h := health(model.ProbeTCP)
			h.Timeout = 10 * time.Second
			for _, others := range []int{0, probe.MinBatch} {
				probing.Go(func() {
					last := verdictFrom(t, node, probe.New(h), netip.AddrPortFrom(netip.MustParseAddr(ip), port), others)
					if last.Outcome != pool.Refused || last.Reached != want {
						t.Errorf("got %+v; want a refusal with Reached %v", last, want)
					}
				})
			}
		}
	}
}

// verdictFrom returns the verdict of a probe that a host sends, alone or in a batch with probes of a closed local port.
func verdictFrom(t *testing.T, host *lab.Host, p *probe.Prober, backend netip.AddrPort, others int) (last pool.Probe) {
	t.Helper()
	err := host.Do(func() error {
		if others == 0 {
			p.Probe(t.Context(), backend, func(r pool.Probe) { last = r })
			return nil
		}
		reports := p.ProbeInBatch(t.Context(), slices.Insert(times(others, netip.MustParseAddrPort("127.0.0.1:1")), 0, backend)...)[0]
		last = reports[len(reports)-1]
		return nil
	})
	if err != nil {
		t.Error(err)
	}
	return last
}

// reject has a host's firewall answer a TCP port with "port unreachable".
func reject(t *testing.T, host *lab.Host, hook, port string) {
	t.Helper()
	if _, err := exec.LookPath("nft"); err != nil {
		labtest.Skip(t, "nft is not on PATH; install nftables")
	}
	nft, err := host.Start(exec.Command("nft", "table inet t { chain c { type filter hook "+hook+" priority 0; tcp dport "+port+" reject; }; }"))
	if err == nil {
		err = nft.Wait()
	}
	if err != nil {
		t.Fatalf("nft on %s: %v", host, err)
	}
}

func TestOnlyAnAnsweredHTTPProbeEndsWithAReset(t *testing.T) {
	for kind, want := range map[model.ProbeType]error{model.ProbeHTTP: syscall.ECONNRESET, model.ProbeTCP: nil} {
		ended := make(chan error, 1+probe.MinBatch)
		backend := serveRaw(t, func(conn *net.TCPConn) {
			if kind == model.ProbeHTTP {
				_, _ = io.WriteString(conn, "HTTP/1.1 204 OK\r\n\r\n")
			}
			_, err := io.Copy(io.Discard, conn)
			ended <- err
		})
		expectInBatchToo(t, probe.New(health(kind)), backend, pool.Passed, "")
		for range cap(ended) {
			if err := <-ended; !errors.Is(err, want) {
				t.Errorf("the backend's last read of a %v probe got %v, want %v", kind, err, want)
			}
		}
	}
}

func TestAProbeThatConnectsToItselfIsRefused(t *testing.T) {
	node, port := labtest.New(t).Host("node"), uint16(40000)
	for _, kind := range []model.ProbeType{model.ProbeTCP, model.ProbeHTTP} {
		for _, others := range []int{0, probe.MinBatch} {
			port++
			node.Sysctl("net/ipv4/ip_local_port_range", fmt.Sprint(port, port)) // The only local port is the closed one that the probe goes to.
			last := verdictFrom(t, node, probe.New(health(kind)), netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port), others)
			if last.Outcome != pool.Refused {
				t.Errorf("a %v probe beside %d others got %+v; want a refusal", kind, others, last)
			}
		}
	}
}
