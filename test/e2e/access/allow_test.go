package access

import (
	"fmt"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// expectCountedOut is expectShutOut for a running lbd, which must count each attempt.
func (r allowRig) expectCountedOut(host *lab.Host, ip string, served ...service) {
	r.T.Helper()
	want := r.Status().Drops["not_allowed"] + uint64(2*len(served))
	r.expectShutOut(host, ip, served...)
	eventually.Succeeds(r.T, rig.Patience, func() error {
		if got := r.Status().Drops["not_allowed"]; got < want {
			return fmt.Errorf("lbd counts %d drops as not_allowed, want %d or more", got, want)
		}
		return nil
	})
}

func TestAllowShutsOutOtherClientsOfBothTiers(t *testing.T) {
	rig.Parallel(t)
	for _, hook := range []l4.Hook{l4.HookXDP, l4.HookTC, l4.HookUserspace} {
		t.Run(string(hook), func(t *testing.T) {
			rig.Parallel(t)
			r := newAllowRig(t, hook)
			r.configure(only(allowedIP), allServices...)
			r.startUp()
			held := r.expectAdmitted(r.Client, allowedIP, allServices...)
			r.expectCountedOut(r.Client, deniedIP, allServices...)
			r.expectCountedOut(r.Node, r.IP, allServices...)

			r.configure(only(deniedIP, r.IP), allServices...)
			r.Reload()
			r.expectAdmitted(r.Client, deniedIP, allServices...)
			own := r.expectAdmitted(r.Node, r.IP, allServices...)
			r.expectCountedOut(r.Client, allowedIP, allServices...)
			r.expectOpen(held, "a reload that left their client out")

			r.configure(only(deniedIP), allServices...)
			r.Reload()
			r.expectOpen(own, "a reload that left the node out")

			r.configure("any", allServices...)
			r.Reload()
			r.expectAdmitted(r.Client, allowedIP, allServices...)
		})
	}
}

func TestAllowHoldsWhileLBDIsStoppedAndAfterAHandover(t *testing.T) {
	inKernelHooks(t, func(r allowRig) {
		r.configure(only(allowedIP), allServices...)
		r.startUp()
		r.stop()
		r.expectAdmitted(r.Client, allowedIP, tcpService, udpService)
		// A client that is shut out does not even learn that the L7 tier is down.
		r.expectShutOut(r.Client, deniedIP, allServices...)

		r.startUp()
		r.expectCountedOut(r.Client, deniedIP, allServices...)
		r.Upgrades().HandOver()
		r.expectAdmitted(r.Client, allowedIP, allServices...)
		r.expectCountedOut(r.Client, deniedIP, allServices...)
	})
}

func TestAllowKeepsOutTheClientThatTheFirewallDid(t *testing.T) {
	inKernelHooks(t, func(r allowRig) {
		r.setFirewall(onlyAllowed)
		r.configure("", allServices...)
		r.ExpectRefusal(r.Command("run"), "service tcp needs allow")

		r.configure(only(allowedIP), allServices...)
		r.startUp()
		r.expectAdmitted(r.Client, allowedIP, allServices...)
		r.expectCountedOut(r.Client, deniedIP, allServices...)
	})
}
