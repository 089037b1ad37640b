package upgrade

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
	"github.com/lbd/lbd/test/internal/rig"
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
	rig.Parallel(t)
	run := func(way string, upgrade func(*releaseRig, []int), cases ...upgradeCase) {
		for _, c := range cases {
			t.Run(fmt.Sprint(way, ",", c.hook, ",", c.sizes[0]), func(t *testing.T) {
				r := newReleaseRig(rig.NewSite(t, rig.VRRP{}, rig.Mode{Forward: l4.NAT, Hook: c.hook, Balance: l4.LeastConn}, 4, 1))
				r.Install(rig.Binary())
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
	r.Config.MaxFlows = maxFlows
	r.SaveConfig()
}

// requestDrain leaves a request in stateDir, and a second drain clock running.
func (r *releaseRig) requestDrain() {
	r.T.Helper()
	r.MustRun("drain", "direct/b4")
	r.MustRun("drain", "translated/b4")
}

func (r *releaseRig) upgradeByHandover(sizes []int) {
	u := r.Upgrades()
	r.resize(sizes[0])
	r.keepsAll("a handover that failed late", r.killTheSuccessorBeforeItCommits)
	r.requestDrain()
	for _, size := range sizes {
		r.keepsAll(fmt.Sprint("a handover to maxFlows ", size), func() {
			r.resize(tooSmall)
			before := r.NodeState()
			u.ExpectFailedHandover("maxFlows")
			r.ExpectNodeState(before)

			r.resize(size)
			u.HandOver()
			awaitOwnLayout(r.SiteNode)
		})
	}
}

// killTheSuccessorBeforeItCommits lets the new process put its programs and its config in force first.
func (r *releaseRig) killTheSuccessorBeforeItCommits() {
	t, u := r.T, r.Upgrades()
	t.Helper()
	before := r.NodeState()
	next, release := u.StallHandover()
	rig.Check(t, errors.Join(r.LBD.Signal(unix.SIGSTOP), unix.Waitid(unix.P_PID, r.LBD.Pid, nil, unix.WSTOPPED, nil)))
	release()
	eventually.Succeeds(t, rig.Patience, func() error { return u.LogHas("carried over") })
	rig.Sleep(t, 300*time.Millisecond) // Flows open under the new programs, and must outlive them.
	rig.Check(t, next.Kill())
	eventually.Succeeds(t, rig.Patience, next.HasExited)
	rig.Check(t, r.LBD.Signal(unix.SIGCONT))
	eventually.Succeeds(t, rig.Patience, func() error { return u.LogHas("the old lbd goes on serving") })
	r.ExpectNodeState(before)
}

func (r *releaseRig) upgradeByRestart(sizes []int) {
	r.requestDrain()
	for _, size := range sizes {
		r.keepsAll(fmt.Sprint("a restart with maxFlows ", size), func() {
			rig.Check(r.T, r.LBD.Stop(syscall.SIGTERM))
			r.resize(tooSmall)
			r.ExpectRefusal(r.Command("run"), "maxFlows")

			r.resize(size)
			r.Launch()
			r.AwaitReady()
			awaitOwnLayout(r.SiteNode)
		})
	}
}

func TestDetachClearsWhatTheReleaseLeft(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, rig.Modes[:2], func(t *testing.T, m rig.Mode) {
		r := rig.New(t, m)
		r.AddBackend()
		r.SaveConfig()
		rig.Check(t, os.Mkdir(r.Config.StateDir, 0o750))
		fresh := r.NodeState()

		r.LBD = r.Start(r.Node, rig.Installed(t, rig.ReleasedLBD, r.Command("run").Args[1:]...))
		r.AwaitReady()
		held := r.Open(10)
		r.ExpectRefusal(r.Command("detach"), "stop")
		rig.Check(t, r.LBD.Stop(syscall.SIGTERM))
		held.ExpectAlive(t, "a refused detach and a stop")

		r.MustRun("detach")
		r.RemoveServedList()
		r.ExpectNodeState(fresh)
		r.StartLBD()
		r.Sample(10)
	})
}

func TestClusterIsUpgradedOneNodeAtATime(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, rig.StandbyModes, func(t *testing.T, m rig.Mode) {
		rig.Parallel(t)
		s := rig.NewSite(t, rig.VRRP{}, m, 3, 2)
		older, newer := s.Nodes[0], s.Nodes[1]
		kinds := []flowKind{{s.Rig, "service", l4.TCP, rig.VIP}, {s.Rig, "datagrams", l4.UDP, rig.VIP}}
		datagrams := kinds[1].serviceYAML(append([]string{"pool: pool", "forward: " + string(m.Forward)}, s.Config.Service...)...)
		for _, b := range s.Backends {
			for _, ip := range map[l4.Forward][]string{l4.NAT: {s.IPOf(b), rig.IPv6Of(s.IPOf(b))}, l4.DSR: {rig.VIP, rig.IPv6Of(rig.VIP)}}[m.Forward] {
				b.ServeUDP(ip)
			}
		}
		for _, n := range s.Nodes {
			n.Config.SetPoolKey("health", rig.ShortProbes)
			n.Config.Body = strings.Replace(n.Config.ServicesAndPools(), "pools:\n", datagrams+"pools:\n", 1)
			n.InstallRelease()
		}
		rig.Mesh(s.Nodes...)
		s.BringUp(older, newer)

		var held flowSets
		addFlows := func(standby *rig.SiteNode) {
			t.Helper()
			held = append(held, openFlows(t, 100, kinds...)...)
			eventually.Succeeds(t, rig.Patience, func() error { return hasCopiesOf(standby, held) })
		}
		failOver := func(from, to *rig.SiteNode) {
			t.Helper()
			rig.Check(t, from.Announcer.Stop(syscall.SIGTERM))
			s.AwaitActive(to)
			held.expectAlive(t, "a failover to "+to.String())
			s.Announcer.Start(from)
			s.AwaitSettled(s.Nodes...)
			addFlows(from)
		}
		upgrade := func(n *rig.SiteNode) {
			t.Helper()
			n.Install(rig.Binary())
			if m.Forward == l4.NAT { // One of the two modes grows its tables on the way.
				n.Config.MaxFlows *= 2
				n.SaveConfig()
			}
			held.underLoad(t, "the upgrade of "+n.String(), func() {
				n.Upgrades().HandOver()
				awaitOwnLayout(n)
			})
		}

		addFlows(newer)
		upgrade(newer)
		addFlows(newer)
		failOver(older, newer)
		failOver(newer, older)

		// The release does not say whether it reaches the backends, and this build does.
		for _, b := range s.Backends {
			defer s.BlockProbes(b, newer)()
		}
		rig.ExpectReadyFor(rig.CutOffWithin+rig.ReactionMargin, newer)
		upgrade(older)
		newer.AwaitCutOff(older)

		for _, n := range s.Nodes {
			n.ExpectNoResets()
			if rejected := n.Metrics().Sum("lbd_sync_rejected_total"); rejected > 0 {
				t.Errorf("%s rejected %v sync connections", n, rejected)
			}
		}
	})
}

// hasCopiesOf is nil if the node lists each of the flows as one that another node carries.
func hasCopiesOf(n *rig.SiteNode, sets flowSets) error {
	n.T.Helper()
	copies := map[string]bool{}
	for _, service := range n.Status().Services {
		for _, f := range n.Flows(service.Name) {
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
