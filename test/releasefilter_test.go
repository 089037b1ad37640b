package test

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// Without tcx the release has a classic filter, which it knows only at priority 445.
func TestUpgradeMovesTheReleasesFilterToTheFront(t *testing.T) {
	t.Parallel()
	r := newReleaseRig(newSite(t, vrrp{}, mode{l4.NAT, l4.HookTC, l4.LeastConn}, 4, 1))
	var eth0 netlink.Link
	check(t, r.node.Do(func() (err error) {
		eth0, err = netlink.LinkByName("eth0")
		return err
	}))
	hasFilters := func(want string) error {
		var got []string
		err := r.node.Do(func() error {
			filters, err := netlink.FilterList(eth0, netlink.HANDLE_MIN_INGRESS)
			for _, f := range filters {
				got = append(got, fmt.Sprint(f.(*netlink.BpfFilter).Name, "@", f.Attrs().Priority))
			}
			return err
		})
		if err == nil && fmt.Sprint(got) != want {
			err = fmt.Errorf("the filters are %v, want %s", got, want)
		}
		return err
	}

	// With this mark, the release uses a filter on any kernel.
	pin := func(kind string) string {
		return filepath.Join(r.config.pinDir, "lbd-v1", "links", fmt.Sprint(kind, "-", eth0.Attrs().Index))
	}
	check(t, r.lbd.Stop(syscall.SIGTERM))
	check(t, os.MkdirAll(pin("filter"), 0o700))
	r.launch()
	r.awaitReady()
	check(t, os.RemoveAll(pin("tcx")))
	// The other filter matches nothing, so the release works behind it.
	r.shell(r.node, "tc filter add dev eth0 ingress prio 1 protocol all bpf bytecode '1,6 0 0 0'")

	r.install(lbdBinary())
	r.keepsAll("a handover that failed late", r.killTheSuccessorBeforeItCommits)
	check(t, hasFilters("[@1 lbd@445]"))

	var next *successor
	r.keepsAll("a handover", func() {
		next = r.upgrades().handOver()
		eventually.Succeeds(t, patience, func() error { return hasFilters("[lbd@1 @1]") })
	})

	check(t, next.Kill())
	eventually.Succeeds(t, patience, next.hasExited)
	r.mustRun("detach")
	check(t, hasFilters("[@1]"))
}
