package netview

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab/labtest"
)

// onQuietNode runs test in a namespace where nothing changes by itself.
func onQuietNode(t *testing.T, test func()) {
	t.Helper()
	must(t, labtest.New(t).Host("node").Do(func() error {
		test()
		return nil
	}))
}

func awaitSignal(t *testing.T, changed <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-changed:
	case <-time.After(patience):
		t.Fatalf("no signal for %s", what)
	}
}

func addBlackhole(dst string) error {
	return netlink.RouteAdd(&netlink.Route{Dst: cidr(dst), Type: unix.RTN_BLACKHOLE})
}

func addRule(family int) error {
	rule := netlink.NewRule()
	rule.Family, rule.Table = family, 7
	return netlink.RuleAdd(rule)
}

func TestWatchSignalsEachKindOfChange(t *testing.T) {
	onQuietNode(t, func() {
		lo := linkNamed(t, "lo")
		for what, change := range map[string]func() error{
			"a link":        func() error { return netlink.LinkSetMTU(lo, 9000) },
			"an address":    func() error { return netlink.AddrAdd(lo, &netlink.Addr{IPNet: cidr("10.0.0.9/32")}) },
			"an IPv4 route": func() error { return addBlackhole("10.1.0.0/16") },
			"an IPv6 route": func() error { return addBlackhole("fd01::/64") },
			"an IPv4 rule":  func() error { return addRule(unix.AF_INET) },
			"an IPv6 rule":  func() error { return addRule(unix.AF_INET6) },
		} {
			w, err := Watch()
			must(t, err)
			must(t, change())
			awaitSignal(t, w.Topology, what)
			w.Close()
			if len(w.Neighbours) != 0 {
				t.Errorf("%s was signalled as a neighbour", what)
			}
		}
	})
}

func TestWatchPassesOverRenewalsOnLoopback(t *testing.T) {
	onQuietNode(t, func() {
		lease := func(address string) {
			must(t, netlink.AddrReplace(linkNamed(t, "lo"), &netlink.Addr{IPNet: cidr(address), ValidLft: 100, Flags: unix.IFA_F_NODAD}))
		}
		socket, err := openSocket(unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE)
		must(t, err)
		defer socket.Close()
		lease("10.0.0.9/32")
		lease("10.0.0.9/32")
		must(t, addBlackhole("10.1.0.0/16"))

		// The new address and its route, the renewal, and the last route.
		for i, want := range []bool{true, false, true, false} {
			message := make([]byte, os.Getpagesize())
			_, err := socket.Read(message)
			must(t, err)
			if isRenewal(message) != want {
				t.Errorf("message %d: isRenewal is %v", i, !want)
			}
		}
	})
}

func TestWatchSurvivesOverflow(t *testing.T) {
	onQuietNode(t, func() {
		socket, err := openSocket(topologyGroups)
		must(t, err)
		raw, err := socket.SyscallConn()
		must(t, err)
		must(t, raw.Control(func(fd uintptr) { must(t, unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 1)) }))
		const changes = 100
		for i := range changes {
			must(t, addBlackhole(fmt.Sprintf("10.1.%d.0/24", i)))
		}
		changed := make(chan struct{}, changes)
		w := &Watcher{sockets: []*os.File{socket}}
		w.readers.Go(func() { signalMessages(socket, changed) })
		defer w.Close()
		awaitSignal(t, changed, "the overflow")
		awaitSignal(t, changed, "the messages behind the overflow")
	})
}
