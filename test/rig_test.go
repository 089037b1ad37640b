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
)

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
	servers      int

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
	r.lan.Join(r.node, "eth0", nodeIP+"/24")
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
	r.servers++
	name, ip := fmt.Sprint(prefix, r.servers), fmt.Sprintf("10.0.0.%d", 10+r.servers)
	host = r.lab.Host(name)
	r.lan.Join(host, "eth0", ip+"/24")
	if r.config.mode.forward == l4.DSR {
		host.HoldVIP(vip)
	}
	r.config.members = append(r.config.members, member{name: name, ip: ip, weight: 1})
	return host, ip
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

	r.t.Cleanup(func() {
		if text, _ := os.ReadFile(output.Name()); r.t.Failed() && len(text) > 0 {
			lines := strings.SplitAfter(string(text), "\n")
			r.t.Logf("output of process %d on %s:\n%s", process.Pid, host, strings.Join(lines[max(0, len(lines)-30):], ""))
		}
	})
	return process
}

// write creates a file beside the config, and returns its path.
func (r *rig) write(name string, content []byte) string {
	r.t.Helper()
	path := filepath.Join(r.dir, name)
	check(r.t, os.WriteFile(path, content, 0o644))
	return path
}
