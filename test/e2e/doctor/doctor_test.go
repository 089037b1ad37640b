package doctor

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

var dsrAtXDP = rig.Mode{Forward: l4.DSR, Hook: l4.HookXDP, Balance: l4.Maglev}

// patient returns a healthy rig with two backends, in which lbd has not started.
func patient(t *testing.T, m rig.Mode) (*rig.Rig, []*rig.Backend) {
	t.Helper()
	r := rig.New(t, m)
	backends := []*rig.Backend{r.AddBackend(), r.AddBackend()}
	r.SaveConfig()
	return r, backends
}

func TestDoctorIsCalmAndChangesNothing(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, []rig.Mode{rig.NATAtTC, dsrAtXDP, rig.L7Modes[2]}, func(t *testing.T, m rig.Mode) {
		r, _ := patient(t, m)
		before, start := r.NodeState(), time.Now()
		c := r.Doctor().ExpectHealthy()
		t.Logf("it took %v", rig.Round(time.Since(start)))
		r.ExpectNodeState(before)
		c.Expect(rig.LevelOK, "lbd", "not running")
		c.Expect(rig.LevelOK, "probes", "2 of 2 backends")
		c.Expect(rig.LevelOK, "addresses", rig.VIP)

		r.StartLBD()
		r.AwaitState(rig.Ready, "b1", "b2")
		held := r.Open(10)
		before = r.NodeState()
		r.Doctor().ExpectHealthy().Expect(rig.LevelOK, "lbd", "running, with hook "+string(m.Hook))
		r.ExpectNodeState(before)
		held.ExpectAlive(t, "lbd doctor")
		r.ExpectNoResets()
	})
}

// TestDoctorNamesEachFault breaks one thing in a healthy rig.
func TestDoctorNamesEachFault(t *testing.T) {
	rig.Parallel(t)
	for _, fault := range []struct {
		name string
		mode rig.Mode
		test func(*rig.Rig, []*rig.Backend)
	}{
		{"bad config", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Write(rig.ConfigName, r.Config.YAMLWithTwoMistakes())
			r.RunDoctor(r.Command("doctor")).Expect(rig.LevelFail, "config", `did you mean "drainTimeout"?`)
		}},
		{"old kernel", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.RunDoctor(rig.OnOldKernel.Command(r.Command("doctor").Args...)).ExpectOnly(rig.LevelFail, "kernel", "program type XDP", "6.1", "userspace")
			r.RunDoctor(rig.WithOldRelease.Command(r.Command("doctor").Args...)).ExpectHealthy().Expect(rig.LevelOK, "kernel", "2.6")
		}},
		{"no CAP_NET_ADMIN", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			doctorWithout(r, unix.CAP_NET_ADMIN).ExpectOnly(rig.LevelFail, "privileges", "CAP_NET_ADMIN")
		}},
		{"no bpffs, and no right to mount one", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			applyFix(r, r.Node, doctorWithout(r, unix.CAP_SYS_ADMIN).ExpectOnly(rig.LevelFail, "bpffs", "CAP_SYS_ADMIN"))
			doctorWithout(r, unix.CAP_SYS_ADMIN).ExpectHealthy().Expect(rig.LevelOK, "bpffs", "is on a bpffs")
		}},
		{"files in pinDir", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Config.PinDir, r.Config.StateDir = r.Logs, r.Dir
			r.Doctor().ExpectOnly(rig.LevelFail, "bpffs", "empty directory")
		}},
		{"what a stopped lbd left", rig.NATAtTC, stoppedLBDFaults},
		{"an edit that is not in force", rig.NATAtTC, unappliedEdits},
		{"a frozen lbd", rig.UsualMode, func(r *rig.Rig, _ []*rig.Backend) {
			r.StartLBD()
			rig.Check(r.T, r.LBD.Signal(unix.SIGSTOP))
			rig.Check(r.T, unix.Waitid(unix.P_PID, r.LBD.Pid, nil, unix.WSTOPPED, nil))
			r.Doctor().ExpectOnly(rig.LevelFail, "lbd", "does not answer")
		}},
		{"a broadcast address", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Config.VIP = "10.0.0.255"
			r.Doctor().ExpectOnly(rig.LevelFail, "addresses", "broadcast")
		}},
		{"busy metrics port", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			listener, err := r.Node.Listen("tcp", r.Config.Metrics)
			rig.Check(r.T, err)
			defer listener.Close()
			r.Doctor().ExpectOnly(rig.LevelFail, "lbd", "node.metrics", r.Config.Metrics)
		}},
		{"no such interface", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.RunDoctor(editConfig(r, "node: {", "node: {interfaces: [eth0, eth9], ")).ExpectOnly(rig.LevelFail, "driver", "eth9")
		}},
		{"another XDP program", rig.UsualMode, func(r *rig.Rig, _ []*rig.Backend) {
			attachForeignXDP(r)
			applyFix(r, r.Node, r.Doctor().ExpectOnly(rig.LevelFail, "driver", "eth0", "another XDP program"))
			r.StartLBD()
		}},
		{"a driver without XDP", rig.UsualMode, func(r *rig.Rig, _ []*rig.Backend) {
			r.Shell(r.Node, "ip link add br0 up type bridge", "ip address flush dev eth0", "ip link set eth0 master br0", "ip address add "+rig.NodeIP+"/24 dev br0")
			r.Doctor().ExpectOnly(rig.LevelFail, "driver", "br0", "no XDP", "hook: auto")
			r.Config.Mode.Hook = l4.HookAuto
			r.Doctor().ExpectHealthy().Expect(rig.LevelOK, "driver", "br0", "at tc")
		}},
		{"a veth whose peer has no GRO", rig.UsualMode, func(r *rig.Rig, _ []*rig.Backend) {
			r.Shell(r.Node, "ip link add eth1 up type veth peer name far", "ip link set far up")
			c := r.RunDoctor(editConfig(r, "node: {", "node: {interfaces: [eth0, eth1], "))
			if strings.Contains(c.Output, "its other end, which does not show here") { // before Linux 6.3
				c.Expect(rig.LevelSkip, "offloads", "eth1", "gro on tx off")
				return
			}
			c.ExpectOnly(rig.LevelFail, "offloads", "eth1", "gro on tx off")
		}},
		{"a narrow link", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Shell(r.Node, "ip link set eth0 mtu 1400")
			applyFix(r, r.Node, r.Doctor().ExpectOnly(rig.LevelWarn, "mtu", "pool/b1, pool/b2", "1500", "1400"))
		}},
		{"a link that is down", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Shell(r.Node, "ip link set eth0 down")
			applyFix(r, r.Node, r.Doctor().ExpectOnly(rig.LevelFail, "routes", "eth0", "down"))
		}},
		{"no route", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Config.Members[1].IP = "10.2.0.12"
			r.Doctor().ExpectOnly(rig.LevelFail, "routes", "pool/b2", "no route", "10.2.0.0/24")
		}},
		{"silent neighbours", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Node.Sysctl("net/ipv4/neigh/eth0/retrans_time_ms", "100")
			r.Node.AddRoute("10.2.0.0/16", "10.0.0.254")
			r.Config.Members = append(r.Config.Members, rig.Member{Name: "absent", IP: "10.0.0.77", Weight: 1}, rig.Member{Name: "far", IP: "10.2.0.1", Weight: 1})
			c := r.Doctor()
			c.Expect(rig.LevelFail, "routes", "pool/absent", "nothing answers ARP")
			c.Expect(rig.LevelFail, "routes", "pool/far", "router 10.0.0.254")
		}},
		{"a silent router to the clients", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Node.AddRoute("10.2.0.0/16", "10.0.0.254")
			r.StartLBD()
			r.Doctor().ExpectOnly(rig.LevelWarn, "routes", "router 10.0.0.254", "clients behind it")
		}},
		{"a backend behind another interface", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Lab.Segment("front").Join(r.Node, "eth1", "10.3.0.1/24")
			r.RunDoctor(editConfig(r, "node: {", "node: {interfaces: eth1, ")).ExpectOnly(rig.LevelWarn, "routes", "Add eth0 to node.interfaces")
		}},
		{"a taken address", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Client.AddAddress("eth0", rig.VIP+"/32")
			r.Doctor().ExpectOnly(rig.LevelFail, "addresses", rig.VIP, "keepalived")
		}},
		{"no NAT ports", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			r.Node.Sysctl("net/ipv4/ip_local_port_range", "1024 65535")
			applyFix(r, r.Node, r.Doctor().ExpectOnly(rig.LevelFail, "nat ports", "1024-65535"))
		}},
		{"few NAT ports", rig.NATAtTC, func(r *rig.Rig, _ []*rig.Backend) {
			few := []string{"node: {", "node: {natPorts: 2000-2599, "}
			r.RunDoctor(editConfig(r, few...)).ExpectOnly(rig.LevelWarn, "nat ports", "600 connections")
			r.RunDoctor(editConfig(r, append(few, "forward:", "source: [10.0.0.200, 10.0.0.201], forward:")...)).
				ExpectHealthy().Expect(rig.LevelOK, "nat ports", "1200")
		}},
		{"external addresses", rig.NATAtTC, externalFaults},
		{"routed addresses", dsrAtXDP, routedFaults},
		{"sync", dsrAtXDP, syncFaults},
		{"ipip backends", rig.Mode{Forward: l4.IPIP, Hook: l4.HookTC, Balance: l4.Maglev}, ipipFaults},
		{"failing probes", rig.NATAtTC, probeFaults},
		{"dsr backends", dsrAtXDP, dsrFaults},
		{"dsr backends for IPv6 and UDP", dsrAtXDP, dsrFaultsInOtherProtocols},
		{"dsr behind a router", dsrAtXDP, func(r *rig.Rig, _ []*rig.Backend) {
			r.AddRemoteClient()
			r.Config.Members = append(r.Config.Members, rig.Member{Name: "far", IP: "10.1.0.2", Weight: 1})
			r.Doctor().Expect(rig.LevelFail, "routes", "10.1.0.2", "behind the router", "forward: ipip or nat")
		}},
	} {
		t.Run(fault.name, func(t *testing.T) {
			rig.Parallel(t)
			fault.test(patient(t, fault.mode))
		})
	}
}

func doctorWithout(r *rig.Rig, capability int) rig.DoctorReport {
	r.T.Helper()
	return r.RunDoctor(rig.WithoutCapability.Command(append([]string{strconv.Itoa(capability)}, r.Command("doctor").Args...)...))
}

func attachForeignXDP(r *rig.Rig) {
	r.T.Helper()
	const pass = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "foreign", Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, pass), asm.Return()}})
	rig.Check(r.T, err)
	defer program.Close()
	rig.Check(r.T, r.Node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return netlink.LinkSetXdpFd(eth0, program.FD())
	}))
}

func stoppedLBDFaults(r *rig.Rig, _ []*rig.Backend) {
	r.StartLBD()
	r.Open(100)
	rig.Check(r.T, r.LBD.Stop(syscall.SIGTERM))
	r.Doctor().ExpectOnly(rig.LevelWarn, "lbd", "not running", "goes on forwarding")
	if output, exitStatus := r.Run(r.Command("status")); exitStatus != 1 || !strings.Contains(output, "the kernel still forwards "+rig.VIP) {
		r.T.Errorf("lbd status gives the exit status %d and says:\n%s", exitStatus, output)
	}

	r.RunDoctor(editConfig(r, "/pins", "/other-pins")).ExpectOnly(rig.LevelFail, "bpffs", r.Config.PinDir+" would still take the traffic")

	r.Config.MaxFlows = 100
	r.Doctor().ExpectOnly(rig.LevelWarn, "lbd", "not running")
	r.Config.MaxFlows = 99
	r.Doctor().Expect(rig.LevelFail, "bpffs", "too small for the 100 flows", "node.maxFlows")

	r.Config.Mode.Hook = l4.HookUserspace
	fix := r.Doctor().ExpectOnly(rig.LevelFail, "bpffs", "holds a data path")
	fix.Commands = append([]string{fmt.Sprintf(`lbd() { %q "$@"; }`, rig.Binary())}, fix.Commands...)
	applyFix(r, r.Node, fix)
	if output, _ := r.Run(r.Command("status")); strings.Contains(output, "still forwards") {
		r.T.Errorf("after lbd detach, lbd status says:\n%s", output)
	}
}

func unappliedEdits(r *rig.Rig, _ []*rig.Backend) {
	r.StartLBD()
	r.Config.Members[1].Weight = 5
	r.Config.MaxFlows++
	r.SaveConfig()
	if _, exitStatus := r.Run(r.Command("reload")); exitStatus != 1 {
		r.T.Fatal("a reload changed node.maxFlows")
	}
	r.Config.MaxFlows--
	c := r.Doctor()
	c.Expect(rig.LevelWarn, "config", "differs from the running config", "backends[b2].weight from 1 to 5", "lbd reload")
	c.Expect(rig.LevelWarn, "config", "last reload failed", "node.maxFlows")
	r.RunDoctor(exec.Command(rig.Binary(), "doctor", "-c", r.Write("next.yaml", r.Config.YAML()))).
		Expect(rig.LevelWarn, "config", "differs", "lbd runs with "+r.SaveConfig())

	r.Reload()
	if c := r.Doctor().ExpectHealthy(); strings.Contains(c.Output, "differs") {
		r.T.Error("after a reload, doctor still finds a difference")
	}
}

func probeFaults(r *rig.Rig, backends []*rig.Backend) {
	health := func(keys string) { r.Config.SetPoolKey("health", "{port: "+rig.HealthPort+", "+keys+"}") }
	health("path: /wrong")
	r.Doctor().ExpectOnly(rig.LevelFail, "probes", "pool/b1, pool/b2", "/wrong 404", "health.path")

	health("path: /readyz")
	r.Config.Port = "7999"
	r.Doctor().ExpectOnly(rig.LevelFail, "probes", "pool/b1, pool/b2", "port 7999 takes no connection")
	r.Config.Port = rig.EchoPort

	backends[1].Freeze()
	health("timeout: 500ms")
	r.Doctor().Expect(rig.LevelFail, "probes", "pool/b2", "no answer", "frozen")

	health("path: /readyz")
	_ = backends[1].Process.Stop(os.Kill)
	r.Doctor().ExpectOnly(rig.LevelFail, "probes", "pool/b2", "connection refused")
	r.Config.Members[1].Weight = 0
	r.Doctor().ExpectOnly(rig.LevelWarn, "probes", "pool/b2", "connection refused")
}

func dsrFaults(r *rig.Rig, backends []*rig.Backend) {
	b2 := backends[1].Host
	r.Doctor().ExpectHealthy().Expect(rig.LevelOK, "dsr")
	r.Shell(b2, "sysctl -w net.ipv4.conf.all.arp_ignore=0")
	applyFix(r, b2, r.Doctor().ExpectOnly(rig.LevelFail, "addresses", "pool/b2: it answers ARP for "+rig.VIP))

	// One that routes passes the SYN back to lbd, which hands it to the other backend.
	r.Config.Members[1].Weight = 0
	r.StartLBD()
	r.AwaitState(rig.Ready, "b1")
	r.Config.Members[1].Weight = 1
	r.Shell(b2, "ip address del "+rig.VIP+"/32 dev lo", "sysctl -w net.ipv4.ip_forward=1")
	applyFix(r, b2, r.Doctor().ExpectOnly(rig.LevelFail, "dsr", "pool/b2: it does not answer for "+rig.VIP))
	r.Reload()
	r.AwaitState(rig.Ready, "b2")
	if got := r.Sample(50); len(got) != 2 {
		r.T.Errorf("after the fix, connections went to %v, want both backends", got)
	}
}

func dsrFaultsInOtherProtocols(r *rig.Rig, backends []*rig.Backend) {
	const vip6 = "fd00::100"
	b1, b2 := backends[0].Host, backends[1].Host
	r.Shell(b2, "ip address del "+rig.VIP+"/32 dev lo")
	applyFix(r, b2, r.RunDoctor(editConfig(r, "forward:", "protocol: udp, forward:")).ExpectOnly(rig.LevelFail, "dsr", "pool/b2: it does not answer"))

	r.Node.AddAddress("eth0", "fd00::1/64")
	r.Config.VIP = vip6
	r.Config.SetPoolKey("health", "{type: tcp}")
	for i, host := range []*lab.Host{b1, b2} {
		r.Config.Members[i].IP = fmt.Sprintf("fd00::1%d", i+1)
		host.AddAddress("eth0", r.Config.Members[i].IP+"/64")
		listener, err := host.Listen("tcp6", net.JoinHostPort("::", rig.EchoPort))
		rig.Check(r.T, err)
		r.T.Cleanup(func() { _ = listener.Close() })
	}
	b1.HoldVIP(vip6)
	applyFix(r, b2, r.Doctor().ExpectOnly(rig.LevelFail, "dsr", "pool/b2: it does not answer for "+vip6))
	b1.AddAddress("eth0", vip6+"/128")
	r.Doctor().ExpectOnly(rig.LevelFail, "addresses", "pool/b1: it answers NDP for "+vip6)
	r.Shell(b1, "ip address del "+vip6+"/128 dev eth0")

	// A server that listens on its own address alone.
	r.Config.Port, r.Config.Members = "7998", r.Config.Members[:1]
	listener, err := b1.Listen("tcp6", net.JoinHostPort("fd00::11", r.Config.Port))
	rig.Check(r.T, err)
	defer listener.Close()
	r.Doctor().ExpectOnly(rig.LevelFail, "dsr", "pool/b1", "nothing listens on [fd00::100]:7998")
}

func TestDoctorAndOtherUsers(t *testing.T) {
	const nobody = 65534
	r, _ := patient(t, dsrAtXDP)
	asUser := func() rig.DoctorReport { return r.RunDoctor(rig.AsNobody(t, r.Command("doctor"))) }
	c := asUser().ExpectHealthy()
	c.Expect(rig.LevelOK, "probes", "2 of 2")
	for _, topic := range []string{"privileges", "mtu", "addresses", "dsr"} {
		c.Expect(rig.LevelSkip, topic, "as root")
	}

	file := r.SaveConfig()
	rig.Check(t, os.Chmod(file, 0o600))
	asUser().Expect(rig.LevelFail, "config", "permission denied", "sudo")
	rig.Check(t, os.Chmod(file, 0o644))

	token := r.Write("token", []byte("secret"))
	rig.Check(t, os.Chmod(token, 0o600))
	r.Config.SetPoolKey("health", fmt.Sprintf("{port: %s, tokenFile: %q}", rig.HealthPort, token))
	r.SaveConfig()
	c = asUser().ExpectHealthy()
	c.Expect(rig.LevelSkip, "config", token)
	c.Expect(rig.LevelSkip, "probes")
	c.Expect(rig.LevelOK, "routes")

	// Root can read the token, but the owner of stateDir is who runs lbd.
	rig.Check(t, os.Mkdir(r.Config.StateDir, 0o750))
	rig.Check(t, os.Chown(r.Config.StateDir, nobody, nobody))
	c = r.Doctor()
	fix := c.Expect(rig.LevelFail, "config", "cannot read "+token)
	fix.Commands = append(fix.Commands, c.Expect(rig.LevelWarn, "bpffs", "cannot mount").Commands...)
	applyFix(r, r.Node, fix)
	asUser().Expect(rig.LevelOK, "probes", "2 of 2")
}

// externalFaults has the client play the other node.
func externalFaults(r *rig.Rig, _ []*rig.Backend) {
	r.Config.Service = []string{"vip: external", "source: " + rig.SecondVIP}
	hold := func(host *lab.Host, verb string, ips ...string) {
		for _, ip := range ips {
			r.Shell(host, fmt.Sprintf("ip address %s %s/32 dev eth0", verb, ip))
		}
	}
	r.Doctor().ExpectHealthy()
	r.RunDoctor(editConfig(r, "hook: tc", "hook: userspace", ", source: "+rig.SecondVIP, "")).ExpectHealthy().Expect(rig.LevelOK, "privileges", "needs none")
	r.StartLBD()
	r.Doctor().ExpectOnly(rig.LevelWarn, "addresses", rig.VIP, rig.SecondVIP, "no node holds it")

	hold(r.Client, "add", rig.VIP, rig.SecondVIP)
	r.Doctor().ExpectHealthy().Expect(rig.LevelOK, "addresses", "stands by")
	r.Shell(r.Client, "ip link set eth0 address 00:00:5e:00:01:33")
	r.Doctor().ExpectOnly(rig.LevelWarn, "addresses", "use_vmac")
	r.Shell(r.Client, "ip link set eth0 address 02:00:00:00:00:33")

	hold(r.Node, "add", rig.VIP, rig.SecondVIP)
	r.Doctor().ExpectOnly(rig.LevelFail, "addresses", rig.VIP, "both hold it", "VRRP")
	hold(r.Client, "del", rig.VIP)
	hold(r.Node, "del", rig.SecondVIP)
	r.Doctor().ExpectOnly(rig.LevelFail, "addresses", rig.SecondVIP, "not this source address")
}

func routedFaults(r *rig.Rig, backends []*rig.Backend) {
	r.Config.Service = []string{"vip: routed"}
	r.Doctor().ExpectOnly(rig.LevelWarn, "addresses", rig.VIP, "in a network of eth0")

	r.Config.VIP = "10.9.0.100"
	for _, b := range backends {
		b.Host.HoldVIP(r.Config.VIP)
	}
	r.Doctor().ExpectHealthy().Expect(rig.LevelOK, "addresses", "once it is ready")
	r.Node.AddAddress("lo", r.Config.VIP+"/32")
	applyFix(r, r.Node, r.Doctor().ExpectOnly(rig.LevelFail, "addresses", "on lo for good"))

	r.StartLBD()
	r.Doctor().ExpectHealthy()
}

func syncFaults(r *rig.Rig, _ []*rig.Backend) {
	r.Config.Service = []string{"vip: external"}
	r.Client.AddAddress("eth0", rig.VIP+"/32")
	configure := func(r *rig.Rig, listen, peer, key string) {
		rig.Check(r.T, os.Chmod(r.Write("sync.key", []byte(key)), 0o600))
		r.Config.Node = []string{fmt.Sprintf(`sync: {listen: "%s:9181", peers: ["%s:9181", "%s:9181"], keyFile: sync.key}`, listen, rig.NodeIP, peer)}
	}
	const key = "the key of the first node"
	other := r.AddSecondNode()
	other.Config.VIP = rig.VIP

	configure(r, "0.0.0.0", rig.SecondNodeIP, key)
	r.Doctor().ExpectHealthy().Expect(rig.LevelSkip, "sync", rig.SecondNodeIP, "not listening yet")
	rig.Check(r.T, os.Chmod(r.Write("sync.key", []byte(key)), 0o644))
	applyFix(r, r.Node, r.Doctor().ExpectOnly(rig.LevelWarn, "sync", "every user can read"))

	listener, err := r.Node.Listen("tcp4", ":9181")
	rig.Check(r.T, err)
	r.Doctor().ExpectOnly(rig.LevelFail, "sync", "another program has")
	rig.Check(r.T, listener.Close())
	configure(r, "10.0.0.77", rig.SecondNodeIP, key)
	r.Doctor().ExpectOnly(rig.LevelFail, "sync", "10.0.0.77 is not an address of this node")
	configure(r, rig.NodeIP, "10.2.0.1", key)
	r.Doctor().ExpectOnly(rig.LevelWarn, "sync", "10.2.0.1", "cannot be reached")

	configure(r, rig.NodeIP, rig.SecondNodeIP, key)
	configure(other, rig.SecondNodeIP, rig.SecondNodeIP, "the key of the second node")
	other.SaveConfig()
	other.LBD = other.Start(other.Node, other.Command("run"))
	other.AwaitPage("/livez")
	r.StartLBD()
	r.Doctor().ExpectOnly(rig.LevelFail, "sync", rig.SecondNodeIP, "another key")
}

func ipipFaults(r *rig.Rig, backends []*rig.Backend) {
	for _, b := range backends {
		b.Host.HoldVIP(rig.VIP)
	}
	unwrapIPIP(r, backends[0].Host)
	r.Doctor().ExpectOnly(rig.LevelFail, "ipip", "pool/b2: it does not answer for "+rig.VIP, "lbd-backend ipip "+rig.VIP)
	unwrapIPIP(r, backends[1].Host)
	r.Doctor().ExpectHealthy().Expect(rig.LevelOK, "ipip", "each backend holds")
}

// unwrapIPIP stands in for the tunnel device, which not every kernel has.
func unwrapIPIP(r *rig.Rig, host *lab.Host) {
	r.T.Helper()
	outer, err := host.ListenPacket("ip4:4", "0.0.0.0")
	rig.Check(r.T, err)
	inner, err := host.ListenPacket("ip4:255", "0.0.0.0")
	rig.Check(r.T, err)
	r.T.Cleanup(func() { _ = outer.Close() })
	go func() {
		defer inner.Close()
		packet := make([]byte, 1500)
		for n, _, err := outer.ReadFrom(packet); err == nil; n, _, err = outer.ReadFrom(packet) {
			_, _ = inner.WriteTo(packet[:n], &net.IPAddr{IP: net.ParseIP(rig.VIP)})
		}
	}()
}

// applyFix runs a fix on a host, and expects that to leave nothing wrong.
func applyFix(r *rig.Rig, host *lab.Host, d rig.Finding) {
	r.T.Helper()
	if len(d.Commands) == 0 {
		r.T.Fatalf("no command to paste: %s", d.Text)
	}
	r.Shell(host, d.Commands...)
	r.RunDoctor(r.Command("doctor")).ExpectHealthy()
}

// editConfig saves the config with replacements, for the keys that the rig lacks.
func editConfig(r *rig.Rig, oldAndNew ...string) *exec.Cmd {
	r.T.Helper()
	r.Write(rig.ConfigName, []byte(strings.NewReplacer(oldAndNew...).Replace(string(r.Config.YAML()))))
	return r.Command("doctor")
}
