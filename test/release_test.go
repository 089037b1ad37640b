package test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

// The sizes that an upgrade changes maxFlows to.
const (
	sameSize    = releaseMaxFlows
	largerSize  = 2 * releaseMaxFlows
	smallerSize = 40000
	// tooSmall has room for a third of the flows that a [releaseRig] holds.
	tooSmall = 2 * flowsOfEachKind
)

// upgradeCase goes from the release to this build with the first size, and on to the others.
type upgradeCase struct {
	hook  l4.Hook
	sizes []int
}

// The cases do not run side by side, since each holds thousands of sockets.
func TestUpgradeFromTheReleaseKeepsEveryFlow(t *testing.T) {
	t.Parallel()
	run := func(way string, upgrade func(*releaseRig, []int), cases ...upgradeCase) {
		for _, c := range cases {
			t.Run(fmt.Sprint(way, ",", c.hook, ",", c.sizes[0]), func(t *testing.T) {
				r := newReleaseRig(newSite(t, vrrp{}, mode{l4.NAT, c.hook, l4.LeastConn}, 4, 1))
				r.install(lbdBinary())
				upgrade(r, c.sizes)
			})
		}
	}
	run("handover", (*releaseRig).upgradeByHandover,
		upgradeCase{l4.HookXDP, []int{sameSize, largerSize}},
		upgradeCase{l4.HookTC, []int{sameSize, smallerSize}},
		upgradeCase{l4.HookXDP, []int{smallerSize}},
		upgradeCase{l4.HookTC, []int{largerSize}},
	)
	run("restart", (*releaseRig).upgradeByRestart,
		upgradeCase{l4.HookXDP, []int{sameSize, smallerSize}},
		upgradeCase{l4.HookTC, []int{smallerSize}},
		upgradeCase{l4.HookXDP, []int{largerSize}},
	)
}

func (r *releaseRig) resize(maxFlows int) {
	r.config.maxFlows = maxFlows
	r.saveConfig()
}

// requestDrain leaves a request in stateDir, and a second drain clock running.
func (r *releaseRig) requestDrain() {
	r.t.Helper()
	r.mustRun("drain", "direct/b4")
	r.mustRun("drain", "translated/b4")
}

func (r *releaseRig) upgradeByHandover(sizes []int) {
	u := r.upgrades()
	r.resize(sizes[0])
	r.keepsAll("a handover that failed late", r.killTheSuccessorBeforeItCommits)
	r.requestDrain()
	for _, size := range sizes {
		r.keepsAll(fmt.Sprint("a handover to maxFlows ", size), func() {
			r.resize(tooSmall)
			before := r.footprint()
			u.expectFailedHandover("maxFlows")
			r.expectFootprint(before)

			r.resize(size)
			u.handOver()
			r.awaitOwnLayout()
		})
	}
}

// killTheSuccessorBeforeItCommits lets the new process put its programs and its config in force first.
func (r *releaseRig) killTheSuccessorBeforeItCommits() {
	t, u := r.t, r.upgrades()
	t.Helper()
	before := r.footprint()
	next, release := u.stallTurn()
	check(t, errors.Join(r.lbd.Signal(unix.SIGSTOP), unix.Waitid(unix.P_PID, r.lbd.Pid, nil, unix.WSTOPPED, nil)))
	release()
	eventually.Succeeds(t, patience, func() error { return u.logHas("carried over") })
	letPass(t, 300*time.Millisecond) // Flows open under the new programs, and must outlive them.
	check(t, next.Kill())
	eventually.Succeeds(t, patience, next.hasExited)
	check(t, r.lbd.Signal(unix.SIGCONT))
	eventually.Succeeds(t, patience, func() error { return u.logHas("the old lbd goes on serving") })
	r.expectFootprint(before)
}

func (r *releaseRig) upgradeByRestart(sizes []int) {
	r.requestDrain()
	for _, size := range sizes {
		r.keepsAll(fmt.Sprint("a restart with maxFlows ", size), func() {
			check(r.t, r.lbd.Stop(syscall.SIGTERM))
			r.resize(tooSmall)
			r.expectRefusal(r.command("run"), "maxFlows")

			r.resize(size)
			r.launch()
			r.awaitReady()
			r.awaitOwnLayout()
		})
	}
}

func TestDetachClearsWhatTheReleaseLeft(t *testing.T) {
	t.Parallel()
	inModes(t, modes[:2], func(t *testing.T, m mode) {
		r := newRig(t, m)
		r.addBackend()
		r.saveConfig()
		check(t, os.Mkdir(r.config.stateDir, 0o750))
		fresh := r.footprint()

		r.lbd = r.start(r.node, installed(t, releasedLBD, r.command("run").Args[1:]...))
		r.awaitReady()
		held := r.open(10)
		r.expectRefusal(r.command("detach"), "stop")
		check(t, r.lbd.Stop(syscall.SIGTERM))
		held.expectAlive(t, "a refused detach and a stop")

		r.mustRun("detach")
		r.forgetServed()
		r.expectFootprint(fresh)
		r.startLBD()
		r.sample(10)
	})
}

func TestClusterIsUpgradedOneNodeAtATime(t *testing.T) {
	t.Parallel()
	inModes(t, standbyModes, func(t *testing.T, m mode) {
		t.Parallel()
		s := newSite(t, vrrp{}, m, 3, 2)
		older, newer := s.nodes[0], s.nodes[1]
		kinds := []flowKind{{s.rig, "service", l4.TCP, vip}, {s.rig, "datagrams", l4.UDP, vip}}
		datagrams := kinds[1].serviceYAML(append([]string{"pool: pool", "forward: " + string(m.forward)}, s.config.service...)...)
		for _, b := range s.backends {
			for _, ip := range map[l4.Forward][]string{l4.NAT: {s.ipOf(b), twin(s.ipOf(b))}, l4.DSR: {vip, twin(vip)}}[m.forward] {
				b.nameUDPCallers(ip)
			}
		}
		for _, n := range s.nodes {
			n.config.setPoolKey("health", shortProbes)
			n.config.body = strings.Replace(n.config.servicesAndPools(), "pools:\n", datagrams+"pools:\n", 1)
			n.installRelease()
		}
		mesh(s.nodes...)
		s.bringUp(older, newer)

		var held flowSets
		addFlows := func(standby *siteNode) {
			t.Helper()
			held = append(held, openFlows(t, 100, kinds...)...)
			eventually.Succeeds(t, patience, func() error { return standby.hasCopiesOf(held) })
		}
		failOver := func(from, to *siteNode) {
			t.Helper()
			check(t, from.engine.Stop(syscall.SIGTERM))
			s.awaitAttracting(to)
			held.expectAlive(t, "a failover to "+to.String())
			s.engine.start(from)
			s.awaitSettled(s.nodes...)
			addFlows(from)
		}
		upgrade := func(n *siteNode) {
			t.Helper()
			n.install(lbdBinary())
			if m.forward == l4.NAT { // One of the two modes grows its tables on the way.
				n.config.maxFlows *= 2
				n.saveConfig()
			}
			held.underLoad(t, "the upgrade of "+n.String(), func() {
				n.upgrades().handOver()
				n.awaitOwnLayout()
			})
		}

		addFlows(newer)
		upgrade(newer)
		addFlows(newer)
		failOver(older, newer)
		failOver(newer, older)

		// The release does not say whether it reaches the backends, and this build does.
		for _, b := range s.backends {
			defer s.hide(b, newer)()
		}
		holdReady(cutOffWithin+reaction, newer)
		upgrade(older)
		newer.awaitCutOff(older)

		for _, n := range s.nodes {
			n.expectNoResets()
			if rejected := n.metrics().sum("lbd_sync_rejected_total"); rejected > 0 {
				t.Errorf("%s rejected %v sync connections", n, rejected)
			}
		}
	})
}

// hasCopiesOf is nil if the node lists each of the flows as one that another node carries.
func (n *siteNode) hasCopiesOf(sets flowSets) error {
	n.t.Helper()
	copies := map[string]bool{}
	for _, service := range n.status().Services {
		for _, f := range n.flows(service.Name) {
			copies[service.Name+" "+f.Client.String()] = f.Copy
		}
	}
	return sets.each(func(_ int, set *flowSet) error {
		for _, f := range set.flows {
			if !copies[set.name+" "+f.LocalAddr().String()] {
				return fmt.Errorf("%s has no copy of the flow from %s", n, f.LocalAddr())
			}
		}
		return nil
	})
}
