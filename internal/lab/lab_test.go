package lab_test

import (
	"context"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pair returns two hosts on one segment, at .1 and .2 of 10.0.0.0/24 and fd00::/64.
func pair(l *lab.Lab) (a, b *lab.Host) {
	a, b = l.Host("a"), l.Host("b")
	lan := l.Segment("lan")
	lan.Join(a, "eth0", "10.0.0.1/24", "fd00::1/64")
	lan.Join(b, "eth0", "10.0.0.2/24", "fd00::2/64")
	return a, b
}

// transfer sends a megabyte from client to server, and returns the client's
// address as the server saw it.
func transfer(t *testing.T, client, server *lab.Host, address string) string {
	t.Helper()
	const size = 1 << 20
	listener, err := server.Listen("tcp", address)
	check(t, err)
	defer listener.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
	defer cancel()
	out, err := client.Dial(ctx, "tcp", address)
	check(t, err)
	defer out.Close()
	go func() { _, _ = out.Write(make([]byte, size)) }()

	in, err := listener.Accept()
	check(t, err)
	defer in.Close()
	check(t, in.SetDeadline(time.Now().Add(10*time.Second)))
	_, err = io.CopyN(io.Discard, in, size)
	check(t, err)
	host, _, err := net.SplitHostPort(in.RemoteAddr().String())
	check(t, err)
	return host
}

func TestRouterJoinsASegmentToANarrowLink(t *testing.T) {
	l := labtest.New(t)
	client, router, server := l.Host("client"), l.Router("router"), l.Host("server")
	lan := l.Segment("lan")
	lan.Join(client, "eth0", "10.0.0.2/24", "fd00::2/64")
	lan.Join(router, "eth0", "10.0.0.1/24", "fd00::1/64")
	l.Connect(router, "eth1", server, "eth0").SetMTU(1300)
	router.AddAddress("eth1", "10.0.1.1/24")
	router.AddAddress("eth1", "fd01::1/64")
	server.AddAddress("eth0", "10.0.1.2/24")
	server.AddAddress("eth0", "fd01::2/64")
	client.AddRoute("0.0.0.0/0", "10.0.0.1")
	client.AddRoute("::/0", "fd00::1")
	server.AddRoute("0.0.0.0/0", "10.0.1.1")
	server.AddRoute("::/0", "fd01::1")

	for address, want := range map[string]string{"10.0.1.2:80": "10.0.0.2", "[fd01::2]:80": "fd00::2"} {
		if got := transfer(t, client, server, address); got != want {
			t.Errorf("%s saw the client as %s, want %s", address, got, want)
		}
	}
	check(t, server.Do(func() error {
		eth0, err := net.InterfaceByName("eth0")
		if err == nil && eth0.MTU != 1300 {
			t.Errorf("the far end's MTU is %d, want 1300", eth0.MTU)
		}
		return err
	}))
}

func TestHeldVIPIsServedButNotClaimed(t *testing.T) {
	for vip, route := range map[string][2]string{
		"10.0.0.100": {"10.0.0.100/32", "10.0.0.2"},
		"fd00::100":  {"fd00::100/128", "fd00::2"},
	} {
		client, backend := pair(labtest.New(t))
		backend.HoldVIP(vip)
		address := net.JoinHostPort(vip, "80")

		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		_, err := client.Dial(ctx, "tcp", address)
		cancel()
		if !os.IsTimeout(err) {
			t.Errorf("dial %s with nobody to claim it: %v, want a timeout", address, err)
		}
		client.AddRoute(route[0], route[1])
		transfer(t, client, backend, address)
	}
}

func TestCutLinkKeepsItsCarrierAndMends(t *testing.T) {
	l := labtest.New(t)
	a, b := l.Host("a"), l.Host("b")
	link := l.Connect(a, "eth0", b, "eth0")
	a.AddAddress("eth0", "10.0.0.1/24")
	b.AddAddress("eth0", "10.0.0.2/24")
	transfer(t, a, b, "10.0.0.2:80")

	link.Cut()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := a.Dial(ctx, "tcp", "10.0.0.2:80"); !os.IsTimeout(err) {
		t.Errorf("dial over a cut link: %v, want a timeout", err)
	}
	check(t, a.Do(func() error {
		eth0, err := net.InterfaceByName("eth0")
		if err == nil && eth0.Flags&net.FlagRunning == 0 {
			t.Error("the link lost its carrier")
		}
		return err
	}))

	link.Mend()
	transfer(t, a, b, "10.0.0.2:81")
}

func TestCurrentNamespaceServesOneLabAfterAnother(t *testing.T) {
	for range 2 {
		l := labtest.New(t)
		self, peer := l.Current("self"), l.Host("peer")
		l.Connect(self, "eth0", peer, "eth0")
		self.AddAddress("eth0", "10.0.0.1/24")
		peer.AddAddress("eth0", "10.0.0.2/24")
		self.HoldVIP("10.0.0.100")
		transfer(t, peer, self, "10.0.0.1:80")
		if _, err := net.InterfaceByName("eth0"); err != nil {
			t.Errorf("outside Do: %v", err)
		}

		second := lab.New()
		second.Current("again")
		if err := second.Err(); err == nil || !strings.Contains(err.Error(), "eth0 is up") {
			t.Errorf("taking a namespace that is in use: %v, want a refusal", err)
		}
		check(t, l.Close())
	}
}

func TestFirstFailureSticks(t *testing.T) {
	labtest.NeedRoot(t)
	l := lab.New()
	h := l.Host("a")
	h.AddAddress("eth7", "10.0.0.1/24")
	h.AddRoute("nonsense", "10.0.0.2")

	const want = "lab: add 10.0.0.1/24 to eth7 of a: find eth7: Link not found"
	if _, err := h.Listen("tcp", ":80"); err == nil || err.Error() != want {
		t.Errorf("Listen: %v, want %s", err, want)
	}
	check(t, l.Close())
}
