package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

// Every host is on one segment. Servers start at 10.0.0.11.
const (
	NodeIP   = "10.0.0.1"
	ClientIP = "10.0.0.2"
	EtcdIP   = "10.0.0.3"
	VIP      = "10.0.0.100"

	SecondNodeIP = "10.0.0.4"
	SecondVIP    = "10.0.0.101"
)

// RemoteNetwork is behind a router. See [Rig.AddRemoteClient].
const RemoteNetwork = "10.1.0.0/16"

// Mode is a way to forward.
type Mode struct {
	Forward l4.Forward
	Hook    l4.Hook
	Balance l4.Balance
}

// Modes are four modes that between them have every pair of values of any two fields.
var Modes = []Mode{
	{l4.NAT, l4.HookXDP, l4.Maglev},
	{l4.NAT, l4.HookTC, l4.LeastConn},
	{l4.DSR, l4.HookXDP, l4.LeastConn},
	{l4.DSR, l4.HookTC, l4.Maglev},
}

// UsualMode is for the tests that do not depend on the mode.
var UsualMode = Modes[0]

// L7Modes holds each way in which a connection reaches the L7 tier.
var L7Modes = []Mode{UsualMode, Modes[3], {l4.NAT, l4.HookUserspace, l4.Maglev}}

func (m Mode) String() string { return fmt.Sprintf("%s,%s,%s", m.Forward, m.Hook, m.Balance) }

// InEveryMode runs a subtest for each of [Modes].
func InEveryMode(t *testing.T, test func(*testing.T, Mode)) {
	t.Helper()
	InModes(t, Modes, test)
}

// InModes runs a subtest for each of the given modes.
func InModes(t *testing.T, modes []Mode, test func(*testing.T, Mode)) {
	t.Helper()
	for _, m := range modes {
		t.Run(m.String(), func(t *testing.T) { test(t, m) })
	}
}

// Rig is a network with a host for the clients and a node for lbd.
type Rig struct {
	T            *testing.T
	Lab          *lab.Lab
	LAN          *lab.Segment
	Client, Node *lab.Host
	Servers      []*lab.Host
	// Link joins the node to LAN.
	Link *lab.Link

	// Dir holds the config, stateDir and pinDir, and Logs holds the logs and all other files.
	Dir, Logs string
	Config    Config
	LBD       *lab.Process
}

// New builds the network and a default config. It starts no process.
func New(t *testing.T, m Mode) *Rig {
	t.Helper()
	r := &Rig{T: t, Dir: labtest.Dir(t), Logs: t.TempDir(), Lab: labtest.New(t)}
	r.Config = DefaultConfig(m, r.Dir)
	r.Client, r.Node, r.LAN = r.Lab.Host("client"), r.Lab.Host("node"), r.Lab.Segment("lan")
	r.LAN.Join(r.Client, "eth0", ClientIP+"/24")
	r.Link = r.LAN.Join(r.Node, "eth0", NodeIP+"/24")
	Check(t, r.Lab.Err())
	return r
}

// Serving returns a rig in which lbd balances over three ready backends. edits
// change the config first.
func Serving(t *testing.T, m Mode, edits ...func(*Config)) (*Rig, []*Backend) {
	t.Helper()
	r := New(t, m)
	backends := []*Backend{r.AddBackend(), r.AddBackend(), r.AddBackend()}
	for _, edit := range edits {
		edit(&r.Config)
	}
	r.StartLBD()
	r.AwaitState(Ready, "b1", "b2", "b3")
	return r, backends
}

// AddServer adds a host, and puts it in the config's pool.
func (r *Rig) AddServer(prefix string) (host *lab.Host, ip string) {
	n := len(r.Servers) + 1
	name, ip := fmt.Sprint(prefix, n), fmt.Sprintf("10.0.0.%d", 10+n)
	host = r.Lab.Host(name)
	r.Servers = append(r.Servers, host)
	r.LAN.Join(host, "eth0", ip+"/24")
	if r.Config.Mode.Forward == l4.DSR {
		host.HoldVIP(r.Config.VIP)
	}
	r.Config.Members = append(r.Config.Members, Member{Name: name, IP: ip, Weight: 1})
	return host, ip
}

// AddSecondNode returns a rig for another lbd on the same network, which is not
// started yet. Its config is a copy of r's, and listens on SecondVIP.
func (r *Rig) AddSecondNode() *Rig {
	r.T.Helper()
	second := *r
	second.Node, second.Dir, second.LBD = r.Lab.Host("second-node"), labtest.Dir(r.T), nil
	// A process that outlived the test would keep the new folder busy.
	r.T.Cleanup(func() {
		if second.LBD != nil {
			_ = second.LBD.Stop(os.Kill)
		}
	})
	second.Link = r.LAN.Join(second.Node, "eth0", SecondNodeIP+"/24")
	Check(r.T, r.Lab.Err())

	own := DefaultConfig(r.Config.Mode, second.Dir)
	second.Config = r.Config.Clone()
	second.Config.StateDir, second.Config.PinDir, second.Config.VIP = own.StateDir, own.PinDir, SecondVIP
	return &second
}

// AddRemoteClient adds a host in RemoteNetwork, which can reach the node and
// the servers that exist by now.
func (r *Rig) AddRemoteClient() *lab.Host {
	r.T.Helper()
	const nearSide, farSide = "10.0.0.254", "10.1.0.1"
	client, router, far := r.Lab.Host("remote-client"), r.Lab.Router("router"), r.Lab.Segment("remote")
	r.LAN.Join(router, "eth0", nearSide+"/24")
	far.Join(router, "eth1", farSide+"/16")
	far.Join(client, "eth0", "10.1.0.2/16")
	client.AddRoute("0.0.0.0/0", farSide)
	for _, host := range append([]*lab.Host{r.Node}, r.Servers...) {
		host.AddRoute(RemoteNetwork, nearSide)
	}
	Check(r.T, r.Lab.Err())
	return client
}

// Start runs cmd in a host, and shows the end of its output if the test fails.
func (r *Rig) Start(host *lab.Host, cmd *exec.Cmd) *lab.Process {
	r.T.Helper()
	output, err := os.CreateTemp(r.Logs, "")
	Check(r.T, err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	process, err := host.Start(cmd)
	Check(r.T, err)

	r.ShowOnFailure(fmt.Sprintf("process %d on %s", process.Pid, host), output.Name())
	return process
}

// ShowOnFailure logs the end of a program's output if the test fails.
func (r *Rig) ShowOnFailure(program, file string) {
	r.T.Cleanup(func() {
		if text, _ := os.ReadFile(file); r.T.Failed() && len(text) > 0 {
			lines := strings.SplitAfter(string(text), "\n")
			r.T.Logf("output of %s:\n%s", program, strings.Join(lines[max(0, len(lines)-30):], ""))
		}
	})
}

// Write creates a file beside the config, and returns its path.
func (r *Rig) Write(name string, content []byte) string {
	r.T.Helper()
	path := filepath.Join(r.Dir, name)
	Check(r.T, os.WriteFile(path, content, 0o644))
	return path
}

// NATAtTC is NAT at the tc hook.
var NATAtTC = Mode{l4.NAT, l4.HookTC, l4.Maglev}

// StandbyModes use least-conn, so a standby node can find a flow's backend only in a copy of the flow.
var StandbyModes = []Mode{{l4.NAT, l4.HookXDP, l4.LeastConn}, {l4.DSR, l4.HookTC, l4.LeastConn}}

// Shell runs command lines on a host.
func (r *Rig) Shell(host *lab.Host, lines ...string) {
	r.T.Helper()
	for _, program := range []string{"ip", "sysctl"} {
		if _, err := exec.LookPath(program); err != nil {
			labtest.Skip(r.T, program+" is not on PATH; install iproute2 and procps")
		}
	}
	on := *r
	on.Node = host
	if output, exitStatus := on.Run(exec.Command("sh", "-ec", strings.Join(lines, "\n"))); exitStatus != 0 {
		r.T.Fatalf("%q on %s: exit status %d:\n%s", lines, host, exitStatus, output)
	}
}
