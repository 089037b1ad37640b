package test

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
	nodeIP   = "10.0.0.1"
	clientIP = "10.0.0.2"
	etcdIP   = "10.0.0.3"
	vip      = "10.0.0.100"

	secondNodeIP = "10.0.0.4"
	secondVIP    = "10.0.0.101"
)

// remoteNetwork is behind a router. See [rig.addRemoteClient].
const remoteNetwork = "10.1.0.0/16"

// mode is a way to forward.
type mode struct {
	forward l4.Forward
	hook    l4.Hook
	balance l4.Balance
}

// modes holds each pair of values of two fields.
var modes = []mode{
	{l4.NAT, l4.HookXDP, l4.Maglev},
	{l4.NAT, l4.HookTC, l4.LeastConn},
	{l4.DSR, l4.HookXDP, l4.LeastConn},
	{l4.DSR, l4.HookTC, l4.Maglev},
}

var usualMode = modes[0]

// l7Modes holds each way in which a connection reaches the L7 tier.
var l7Modes = []mode{usualMode, modes[3], {l4.NAT, l4.HookUserspace, l4.Maglev}}

func (m mode) String() string { return fmt.Sprintf("%s,%s,%s", m.forward, m.hook, m.balance) }

func inEveryMode(t *testing.T, test func(*testing.T, mode)) {
	t.Helper()
	inModes(t, modes, test)
}

func inModes(t *testing.T, modes []mode, test func(*testing.T, mode)) {
	t.Helper()
	for _, m := range modes {
		t.Run(m.String(), func(t *testing.T) { test(t, m) })
	}
}

// rig is a network with a host for the clients and a node for lbd.
type rig struct {
	t            *testing.T
	lab          *lab.Lab
	lan          *lab.Segment
	client, node *lab.Host
	servers      []*lab.Host
	// cable joins the node to lan.
	cable *lab.Link

	// dir holds the config, stateDir and pinDir, and logs holds all else.
	dir, logs string
	config    config
	lbd       *lab.Process
}

func newRig(t *testing.T, m mode) *rig {
	t.Helper()
	r := &rig{t: t, dir: labtest.Dir(t), logs: t.TempDir(), lab: labtest.New(t)}
	r.config = defaultConfig(m, r.dir)
	r.client, r.node, r.lan = r.lab.Host("client"), r.lab.Host("node"), r.lab.Segment("lan")
	r.lan.Join(r.client, "eth0", clientIP+"/24")
	r.cable = r.lan.Join(r.node, "eth0", nodeIP+"/24")
	check(t, r.lab.Err())
	return r
}

// serving returns a rig in which lbd balances over three ready backends. edits
// change the config first.
func serving(t *testing.T, m mode, edits ...func(*config)) (*rig, []*backend) {
	t.Helper()
	r := newRig(t, m)
	backends := []*backend{r.addBackend(), r.addBackend(), r.addBackend()}
	for _, edit := range edits {
		edit(&r.config)
	}
	r.startLBD()
	r.awaitState(ready, "b1", "b2", "b3")
	return r, backends
}

// addServer adds a host, and puts it in the config's pool.
func (r *rig) addServer(prefix string) (host *lab.Host, ip string) {
	n := len(r.servers) + 1
	name, ip := fmt.Sprint(prefix, n), fmt.Sprintf("10.0.0.%d", 10+n)
	host = r.lab.Host(name)
	r.servers = append(r.servers, host)
	r.lan.Join(host, "eth0", ip+"/24")
	if r.config.mode.forward == l4.DSR {
		host.HoldVIP(r.config.vip)
	}
	r.config.members = append(r.config.members, member{name: name, ip: ip, weight: 1})
	return host, ip
}

// addSecondNode returns a rig for another lbd on the same network, which is not
// started yet. Its config is a copy of r's, and listens on secondVIP.
func (r *rig) addSecondNode() *rig {
	r.t.Helper()
	second := *r
	second.node, second.dir, second.lbd = r.lab.Host("second-node"), labtest.Dir(r.t), nil
	// A process that outlived the test would keep the new folder busy.
	r.t.Cleanup(func() {
		if second.lbd != nil {
			_ = second.lbd.Stop(os.Kill)
		}
	})
	second.cable = r.lan.Join(second.node, "eth0", secondNodeIP+"/24")
	check(r.t, r.lab.Err())

	own := defaultConfig(r.config.mode, second.dir)
	second.config = r.config.clone()
	second.config.stateDir, second.config.pinDir, second.config.vip = own.stateDir, own.pinDir, secondVIP
	return &second
}

// addRemoteClient adds a host in remoteNetwork, which can reach the node and
// the servers that exist by now.
func (r *rig) addRemoteClient() *lab.Host {
	r.t.Helper()
	const nearSide, farSide = "10.0.0.254", "10.1.0.1"
	client, router, far := r.lab.Host("remote-client"), r.lab.Router("router"), r.lab.Segment("remote")
	r.lan.Join(router, "eth0", nearSide+"/24")
	far.Join(router, "eth1", farSide+"/16")
	far.Join(client, "eth0", "10.1.0.2/16")
	client.AddRoute("0.0.0.0/0", farSide)
	for _, host := range append([]*lab.Host{r.node}, r.servers...) {
		host.AddRoute(remoteNetwork, nearSide)
	}
	check(r.t, r.lab.Err())
	return client
}

// start runs cmd in a host, and shows the end of its output if the test fails.
func (r *rig) start(host *lab.Host, cmd *exec.Cmd) *lab.Process {
	r.t.Helper()
	output, err := os.CreateTemp(r.logs, "")
	check(r.t, err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	process, err := host.Start(cmd)
	check(r.t, err)

	r.showOnFailure(fmt.Sprintf("process %d on %s", process.Pid, host), output.Name())
	return process
}

// showOnFailure logs the end of a program's output if the test fails.
func (r *rig) showOnFailure(program, file string) {
	r.t.Cleanup(func() {
		if text, _ := os.ReadFile(file); r.t.Failed() && len(text) > 0 {
			lines := strings.SplitAfter(string(text), "\n")
			r.t.Logf("output of %s:\n%s", program, strings.Join(lines[max(0, len(lines)-30):], ""))
		}
	})
}

// write creates a file beside the config, and returns its path.
func (r *rig) write(name string, content []byte) string {
	r.t.Helper()
	path := filepath.Join(r.dir, name)
	check(r.t, os.WriteFile(path, content, 0o644))
	return path
}
