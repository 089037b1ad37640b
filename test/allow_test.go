package test

import (
	"fmt"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

// expectCountedOut is expectShutOut for a running lbd, which must count each attempt.
func (r allowRig) expectCountedOut(host *lab.Host, ip string, entrances ...entrance) {
	r.t.Helper()
	want := r.status().Drops["not_allowed"] + uint64(2*len(entrances))
	r.expectShutOut(host, ip, entrances...)
	eventually.Succeeds(r.t, patience, func() error {
		if got := r.status().Drops["not_allowed"]; got < want {
			return fmt.Errorf("lbd counts %d drops as not_allowed, want %d or more", got, want)
		}
		return nil
	})
}

func TestAllowShutsOutOtherClientsOfBothTiers(t *testing.T) {
	t.Parallel()
	for _, hook := range []l4.Hook{l4.HookXDP, l4.HookTC, l4.HookUserspace} {
		t.Run(string(hook), func(t *testing.T) {
			t.Parallel()
			r := newAllowRig(t, hook)
			r.configure(only(friendIP), allEntrances...)
			r.startUp()
			held := r.expectAdmitted(r.client, friendIP, allEntrances...)
			r.expectCountedOut(r.client, strangerIP, allEntrances...)
			r.expectCountedOut(r.node, r.ip, allEntrances...)

			r.configure(only(strangerIP, r.ip), allEntrances...)
			r.reload()
			r.expectAdmitted(r.client, strangerIP, allEntrances...)
			own := r.expectAdmitted(r.node, r.ip, allEntrances...)
			r.expectCountedOut(r.client, friendIP, allEntrances...)
			r.expectOpen(held, "a reload that left their client out")

			r.configure(only(strangerIP), allEntrances...)
			r.reload()
			r.expectOpen(own, "a reload that left the node out")

			r.configure("any", allEntrances...)
			r.reload()
			r.expectAdmitted(r.client, friendIP, allEntrances...)
		})
	}
}

func TestAllowHoldsWhileLBDIsStoppedAndAfterAHandover(t *testing.T) {
	inKernelHooks(t, func(r allowRig) {
		r.configure(only(friendIP), allEntrances...)
		r.startUp()
		r.stop()
		r.expectAdmitted(r.client, friendIP, tcpEntrance, udpEntrance)
		// A client that is shut out does not even learn that the L7 tier is down.
		r.expectShutOut(r.client, strangerIP, allEntrances...)

		r.startUp()
		r.expectCountedOut(r.client, strangerIP, allEntrances...)
		r.upgrades().handOver()
		r.expectAdmitted(r.client, friendIP, allEntrances...)
		r.expectCountedOut(r.client, strangerIP, allEntrances...)
	})
}

func TestAllowKeepsOutTheClientThatTheFirewallDid(t *testing.T) {
	inKernelHooks(t, func(r allowRig) {
		r.setFirewall(onlyFriends)
		r.configure("", allEntrances...)
		r.expectRefusal(r.command("run"), "service tcp needs allow")

		r.configure(only(friendIP), allEntrances...)
		r.startUp()
		r.expectAdmitted(r.client, friendIP, allEntrances...)
		r.expectCountedOut(r.client, strangerIP, allEntrances...)
	})
}
