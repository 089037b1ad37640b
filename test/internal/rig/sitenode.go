package rig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

// SiteNode is a rig for one lbd of a site.
type SiteNode struct {
	*Rig
	Site    *Site
	IP, Log string
	Link    *lab.Link
	// Peers are where it gets flows from. Without any, it has no node.sync.
	Peers     []string
	Announcer *lab.Process
	// Program is the path that lbd starts from, if it is not that of the build under test.
	Program string
}

func (s *Site) addNode() {
	s.T.Helper()
	own := *s.Rig
	n := &SiteNode{Rig: &own, Site: s}
	s.Nodes = append(s.Nodes, n)
	n.Node, n.IP = s.Lab.Host(fmt.Sprint("node", len(s.Nodes))), fmt.Sprint("10.0.0.", 20+len(s.Nodes))
	n.Link = s.LAN.Join(n.Node, "eth0", n.IP+"/24", IPv6Of(n.IP)+"/64")
	routeThrough(n.Node, SiteRouterIP)

	n.Dir, n.Log = labtest.Dir(s.T), filepath.Join(s.Logs, n.String())
	dirs := DefaultConfig(s.Config.Mode, n.Dir)
	n.Config = s.Config.Clone()
	n.Config.StateDir, n.Config.PinDir = dirs.StateDir, dirs.PinDir
	n.SetKey(SyncKey)
	n.ShowOnFailure("lbd on "+n.String(), n.Log)
	// A process that outlived the test would keep the folder busy.
	s.T.Cleanup(func() {
		if n.LBD != nil {
			_ = n.LBD.Stop(os.Kill)
		}
	})
}

func (n *SiteNode) String() string { return n.Node.String() }

// SyncAddress returns the address at which the node serves its flows to peers.
func (n *SiteNode) SyncAddress() string { return net.JoinHostPort(n.IP, syncPort) }

// SetKey writes the node's sync key file.
func (n *SiteNode) SetKey(key string) {
	n.T.Helper()
	Check(n.T, os.WriteFile(filepath.Join(n.Dir, syncKeyName), []byte(key), 0o600))
}

// Mesh gives each of the nodes the same list of peers: all of them.
func Mesh(nodes ...*SiteNode) {
	for _, n := range nodes {
		n.Peers = nil
		for _, peer := range nodes {
			n.Peers = append(n.Peers, peer.SyncAddress())
		}
	}
}

func (n *SiteNode) configureSync() {
	if len(n.Peers) > 0 {
		n.Config.Node = []string{fmt.Sprintf(`sync: {listen: %q, peers: ["%s"], keyFile: %s}`,
			n.SyncAddress(), strings.Join(n.Peers, `", "`), syncKeyName)}
	}
}

// Reload puts the node's config and its list of peers in force.
func (n *SiteNode) Reload() {
	n.T.Helper()
	n.configureSync()
	n.Rig.Reload()
}

// Launch starts lbd, and does not wait for it.
func (n *SiteNode) Launch() {
	n.T.Helper()
	n.configureSync()
	n.SaveConfig()
	cmd := n.Command("run")
	cmd.Path = cmp.Or(n.Program, cmd.Path)
	cmd.Args[0] = cmd.Path
	n.LBD = n.StartLogged(cmd, n.Log)
}

// AwaitPeers waits until the node has a complete copy of each peer's flows.
func (n *SiteNode) AwaitPeers() {
	n.T.Helper()
	if len(n.Peers) == 0 {
		return
	}
	eventually.Succeeds(n.T, Patience, func() error {
		for _, peer := range n.Status().Sync.Peers {
			if !peer.Complete {
				return fmt.Errorf("%s lacks the flows of a peer: %+v", n, peer)
			}
		}
		return nil
	})
}

// AwaitBackend waits for a state under each of a backend's names.
func (n *SiteNode) AwaitBackend(b *Backend, state string) {
	n.T.Helper()
	n.AwaitState(state, b.Name)
	if n.Config.Mode.Forward == l4.NAT {
		n.AwaitState(state, b.Name+"-v6")
	}
}

// Flows runs `lbd flows --json`, and returns what it printed.
func (n *SiteNode) Flows(service string) (flows []admin.Flow) {
	n.T.Helper()
	Check(n.T, json.Unmarshal([]byte(n.MustRun("flows", service, "--json")), &flows))
	return flows
}

// ReleasedLBD is the first release, which the Makefile builds from its commit.
const ReleasedLBD = "lbd-c1c0ccb"

// Install puts a program at the path from which the node's lbd starts, as a package does.
func (n *SiteNode) Install(program string) {
	n.T.Helper()
	n.Program = filepath.Join(n.Dir, "lbd")
	_ = os.Remove(n.Program)
	Check(n.T, os.Symlink(program, n.Program))
}

// InstallRelease makes the node start the first release of lbd.
func (n *SiteNode) InstallRelease() {
	n.T.Helper()
	path, err := filepath.Abs(Installed(n.T, ReleasedLBD).Path)
	Check(n.T, err)
	n.Install(path)
}

// Upgrades returns the node as an [UpgradeRig], for handovers.
func (n *SiteNode) Upgrades() *UpgradeRig { return &UpgradeRig{Rig: n.Rig, Log: n.Log} }

// JoinLimit is how long a node waits for an absent peer.
const JoinLimit = 5 * time.Second

// ExpectReadyFor fails if any of the nodes is not ready at some time within d.
func ExpectReadyFor(d time.Duration, nodes ...*SiteNode) {
	t := nodes[0].T
	t.Helper()
	StartStopwatch(t).ExpectUntil(t, d, func() (errs error) {
		for _, n := range nodes {
			_, err := n.Get("/readyz")
			errs = errors.Join(errs, err)
		}
		return errs
	})
}

const cutOffReason = "probes from this node reach no backend"

// AwaitCutOff waits until the node's /readyz says that only peer reaches the backends, and checks that its
// status, metrics and log say so too.
func (n *SiteNode) AwaitCutOff(peer *SiteNode) {
	n.T.Helper()
	eventually.Succeeds(n.T, Patience, func() error {
		if _, err := n.Get("/readyz"); err == nil || !strings.Contains(err.Error(), cutOffReason) {
			return errors.Join(fmt.Errorf("%s is not cut off", n), err)
		}
		return nil
	})
	if text := n.MustRun("status"); !strings.Contains(text, cutOffReason+", while those of the peer "+peer.SyncAddress()) {
		n.T.Errorf("lbd status does not say why:\n%s", text)
	}
	if got := n.Metrics()["lbd_sync_cut_off"]; got != 1 {
		n.T.Errorf("lbd_sync_cut_off is %v", got)
	}
	Check(n.T, n.Upgrades().LogHas(cutOffReason))
	_, err := peer.Get("/readyz")
	Check(n.T, err)
}

// DeadLimit is how long a dead lbd may still get traffic.
const DeadLimit = 10 * time.Second

// CutOffWithin is two lost probes, and then the time that lbd leaves a peer to notice too.
const CutOffWithin = 3*ProbeInterval + 2*shortProbeTimeout + time.Second

// ReactionMargin is what a test allows beyond [JoinLimit] or [DeadLimit], for the other hosts to notice.
const ReactionMargin = 1500 * time.Millisecond
