package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// Without tcx the release has a classic filter, which it knows only at priority 445.
func TestUpgradeMovesTheReleasesFilterToTheFront(t *testing.T) {
	rig.Parallel(t)
	r := newReleaseRig(rig.NewSite(t, rig.VRRP{}, rig.Mode{Forward: l4.NAT, Hook: l4.HookTC, Balance: l4.LeastConn}, 4, 1))
	var eth0 netlink.Link
	rig.Check(t, r.Node.Do(func() (err error) {
		eth0, err = netlink.LinkByName("eth0")
		return err
	}))
	hasFilters := func(want string) error {
		var got []string
		err := r.Node.Do(func() error {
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
		return filepath.Join(r.Config.PinDir, "lbd-v1", "links", fmt.Sprint(kind, "-", eth0.Attrs().Index))
	}
	rig.Check(t, r.LBD.Stop(syscall.SIGTERM))
	rig.Check(t, os.MkdirAll(pin("filter"), 0o700))
	r.Launch()
	r.AwaitReady()
	rig.Check(t, os.RemoveAll(pin("tcx")))
	// The other filter matches nothing, so the release works behind it.
	r.Shell(r.Node, "tc filter add dev eth0 ingress prio 1 protocol all bpf bytecode '1,6 0 0 0'")

	r.Install(rig.Binary())
	r.keepsAll("a handover that failed late", r.killTheSuccessorBeforeItCommits)
	rig.Check(t, hasFilters("[@1 lbd@445]"))

	var next *rig.Successor
	r.keepsAll("a handover", func() {
		next = r.Upgrades().HandOver()
		eventually.Succeeds(t, rig.Patience, func() error { return hasFilters("[lbd@1 @1]") })
	})

	rig.Check(t, next.Kill())
	eventually.Succeeds(t, rig.Patience, next.HasExited)
	r.MustRun("detach")
	rig.Check(t, hasFilters("[@1]"))
}
