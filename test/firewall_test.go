package test

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// onlyFriends is a firewall as a node had it under HAProxy.
var onlyFriends = "policy drop; ip saddr " + friendIP + " accept; ip6 saddr " + twin(friendIP) + " accept"

func inKernelHooks(t *testing.T, test func(allowRig)) {
	t.Helper()
	t.Parallel()
	for _, hook := range []l4.Hook{l4.HookXDP, l4.HookTC} {
		t.Run(string(hook), func(t *testing.T) {
			t.Parallel()
			test(newAllowRig(t, hook))
		})
	}
}

// expectOnlyUDPRefused has a command fail on a config that adds a service to the one that the node has served.
func (r allowRig) expectOnlyUDPRefused(command string) {
	r.t.Helper()
	r.configure("", tcpEntrance, udpEntrance)
	before := r.footprint()
	output, exitStatus := r.run(r.command(command))
	if exitStatus != 1 || !strings.Contains(output, "service udp needs allow") || strings.Contains(output, "service tcp") {
		r.t.Fatalf("lbd %s: exit status %d, want 1 and a refusal of the service udp alone:\n%s", command, exitStatus, output)
	}
	r.expectFootprint(before)
	report := r.doctor()
	report.expect(diagnosedProblem, "firewall", "udp: ", "will refuse", "allow: any")
	report.expect(diagnosedWarning, "firewall", "tcp: ", "drops by default", "every client gets through", "allow: any")
	r.configure("", tcpEntrance)
}

func TestANewServiceBesideAFirewallNeedsAllow(t *testing.T) {
	inKernelHooks(t, func(r allowRig) {
		r.configure("", allEntrances...)
		r.setFirewall(onlyFriends)
		// A refused start does not count as having served.
		for range 2 {
			r.expectRefusal(r.command("run"), "service tcp", "service udp", "service web", "drops by default", "inet filter input", "allow: any")
		}
		r.setFirewall("ip6 saddr " + twin(strangerIP) + " udp dport " + echoPort + " drop")
		r.expectRefusal(r.command("run"), "service udp", "rule for port "+echoPort, net.JoinHostPort(twin(vip), echoPort))
		r.doctor().expectOnly(diagnosedProblem, "firewall", "udp: ", "will refuse")

		r.configure("any", allEntrances...)
		r.doctor().expectCalm()
		r.startUp()
		r.expectAdmitted(r.client, strangerIP, allEntrances...)
	})
}

func TestAFailedStartHasServedNothing(t *testing.T) {
	t.Parallel()
	r := newAllowRig(t, l4.HookTC)
	// The data path refuses this at the very last step of a start.
	r.config.node = []string{"interfaces: [absent0]"}
	r.configure("", tcpEntrance)
	r.expectRefusal(r.command("run"), "absent0")

	r.config.node = nil
	r.saveConfig()
	r.setFirewall(onlyFriends)
	r.expectRefusal(r.command("run"), "service tcp needs allow")
}

func TestNoAllowIsNeededWhereTheFirewallApplies(t *testing.T) {
	t.Parallel()
	r := newAllowRig(t, l4.HookUserspace)
	r.setFirewall(onlyFriends)
	r.configure("", allEntrances...)
	r.startUp()
	r.expectAdmitted(r.client, friendIP, allEntrances...)
	r.expectShutOut(r.client, strangerIP, allEntrances...)
	r.stop()

	// A kernel hook would let the stranger in for the first time.
	r.config.mode.hook = l4.HookTC
	r.saveConfig()
	r.expectRefusal(r.command("run"), "service tcp needs allow")
	r.config.body = strings.NewReplacer(vip, "127.0.0.1", twin(vip), "::1").Replace(r.config.body)
	r.startUp()
}

func TestAFirewallStopsNoServiceThatTheNodeHasServed(t *testing.T) {
	inKernelHooks(t, func(r allowRig) {
		r.configure("", tcpEntrance)
		r.startUp()
		held := r.expectAdmitted(r.client, strangerIP, tcpEntrance)
		r.setFirewall(onlyFriends)
		r.expectOnlyUDPRefused("reload")
		r.expectOnlyUDPRefused("handover")

		renamed := tcpEntrance
		renamed.name = "renamed"
		r.configure("", renamed)
		r.reload()
		r.stop()
		r.expectOnlyUDPRefused("run")
		r.startUp()
		r.expectOpen(held, "the refusals and a restart")

		// A service that a reload added is known too, also once it has left the file.
		r.configure("any", tcpEntrance, webEntrance)
		r.reload()
		r.configure("", tcpEntrance)
		r.reload()
		for _, end := range []func(){r.loseKernelState, func() { r.mustRun("detach") }} {
			r.stop()
			end()
			r.configure("", tcpEntrance, webEntrance)
			r.startUp()
			r.expectAdmitted(r.client, friendIP, tcpEntrance, webEntrance)
		}
	})
}

func TestAServiceOfTheReleaseKeepsRunningBesideAFirewall(t *testing.T) {
	t.Parallel()
	// Each way leaves this build serving, and returns what stops it.
	for name, upgrade := range map[string]func(allowRig) (stop func()){
		"handover": func(r allowRig) func() {
			r.expectOnlyUDPRefused("handover")
			next := r.upgrades().handOver()
			return func() {
				check(r.t, errors.Join(next.Signal(syscall.SIGTERM), r.lbd.Wait()))
				eventually.Succeeds(r.t, patience, next.hasExited)
			}
		},
		"restart": func(r allowRig) func() {
			r.stop()
			r.expectOnlyUDPRefused("run")
			r.startUp()
			return r.stop
		},
		"detach": func(r allowRig) func() {
			r.stop()
			r.mustRun("detach")
			r.expectOnlyUDPRefused("run")
			r.startUp()
			return r.stop
		},
		"reboot, and a start that fails": func(r allowRig) func() {
			r.stop()
			r.loseKernelState()
			r.doctor().expectOnly(diagnosedWarning, "firewall", "every client gets through")
			r.config.node = []string{"interfaces: [absent0]"}
			r.saveConfig()
			r.expectRefusal(r.command("run"), "absent0")
			r.config.node = nil
			r.startUp()
			return r.stop
		},
	} {
		for _, hook := range []l4.Hook{l4.HookXDP, l4.HookTC} {
			t.Run(name+","+string(hook), func(t *testing.T) {
				t.Parallel()
				r := newAllowRig(t, hook)
				r.setFirewall(onlyFriends)
				r.configure("", tcpEntrance)
				r.installRelease()
				r.startUp()

				r.install(lbdBinary())
				stop := upgrade(r)
				r.expectAdmitted(r.client, strangerIP, tcpEntrance)
				stop()
				r.loseKernelState()
				r.expectOnlyUDPRefused("run")
				r.startUp()
			})
		}
	}
}

func TestTheListOfServedAddressesWaitsForRoomOnTheDisk(t *testing.T) {
	t.Parallel()
	r := newAllowRig(t, l4.HookTC)
	r.configure("", udpEntrance)
	r.startUp()
	r.configure("", tcpEntrance)
	free := r.fillDisk()
	r.mustRun("reload")
	r.expectAdmitted(r.client, strangerIP, tcpEntrance)
	log := faultRig{r.rig, r.log}
	log.awaitLog("cannot save the list of served addresses", diskFull)

	free()
	log.awaitLog("the list of served addresses is saved again")
	r.stop()
	r.loseKernelState()
	r.setFirewall(onlyFriends)
	r.configure("", tcpEntrance, udpEntrance)
	r.startUp()
}

func TestADamagedListOfServedAddressesStopsNoService(t *testing.T) {
	t.Parallel()
	r := newAllowRig(t, l4.HookTC)
	r.configure("", tcpEntrance)
	r.startUp()
	r.setFirewall(onlyFriends)
	r.stop()
	check(t, os.Truncate(filepath.Join(r.config.stateDir, "served.json"), 10))
	r.expectOnlyUDPRefused("run")

	r.loseKernelState()
	r.startUp()
	(&faultRig{r.rig, r.log}).awaitLog("set aside", "served.json.unread-")
	r.expectOnlyUDPRefused("reload")
}

func TestDoctorNamesClientsThatAreLetInOrShutOutByMistake(t *testing.T) {
	t.Parallel()
	r := newAllowRig(t, l4.HookTC)
	// A list of banned clients is no reason to refuse a service.
	r.setFirewall("ip saddr " + strangerIP + " drop")
	r.configure("", tcpEntrance)
	r.startUp()
	r.doctor().expectOnly(diagnosedWarning, "firewall", "drops some clients", "every client gets through")

	r.configure(friendIP, tcpEntrance)
	r.doctor().expectOnly(diagnosedWarning, "firewall", twin(vip), "no client can connect")
}
