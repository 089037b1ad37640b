package test

import (
	"fmt"
	"net"
	"os"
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
)

var (
	natAtTC  = mode{l4.NAT, l4.HookTC, l4.Maglev}
	dsrAtXDP = mode{l4.DSR, l4.HookXDP, l4.Maglev}
)

// patient returns a healthy rig with two backends, in which lbd has not started.
func patient(t *testing.T, m mode) (*rig, []*backend) {
	t.Helper()
	r := newRig(t, m)
	backends := []*backend{r.addBackend(), r.addBackend()}
	r.saveConfig()
	return r, backends
}

func TestDoctorIsCalmAndChangesNothing(t *testing.T) {
	t.Parallel()
	inModes(t, []mode{natAtTC, dsrAtXDP, l7Modes[2]}, func(t *testing.T, m mode) {
		r, _ := patient(t, m)
		before, start := r.footprint(), time.Now()
		c := r.doctor().expectCalm()
		t.Logf("it took %v", ms(time.Since(start)))
		r.expectFootprint(before)
		c.expect(diagnosedFine, "lbd", "not running")
		c.expect(diagnosedFine, "probes", "2 of 2 backends")
		c.expect(diagnosedFine, "addresses", vip)

		r.startLBD()
		r.awaitState(ready, "b1", "b2")
		held := r.open(10)
		before = r.footprint()
		r.doctor().expectCalm().expect(diagnosedFine, "lbd", "running, with hook "+string(m.hook))
		r.expectFootprint(before)
		held.expectAlive(t, "lbd doctor")
		r.expectNoResets()
	})
}

// TestDoctorNamesEachFault breaks one thing in a healthy rig.
func TestDoctorNamesEachFault(t *testing.T) {
	t.Parallel()
	for _, fault := range []struct {
		name string
		mode mode
		test func(*rig, []*backend)
	}{
		{"bad config", natAtTC, func(r *rig, _ []*backend) {
			r.write(configName, r.config.withTwoMistakes())
			r.doctorBy(r.command("doctor")).expect(diagnosedProblem, "config", `did you mean "drainTimeout"?`)
		}},
		{"old kernel", natAtTC, func(r *rig, _ []*backend) {
			r.doctorBy(onOldKernel.command(r.command("doctor").Args...)).expectOnly(diagnosedProblem, "kernel", "2.6", "6.1", "userspace")
		}},
		{"no CAP_NET_ADMIN", natAtTC, func(r *rig, _ []*backend) {
			r.doctorWithout(unix.CAP_NET_ADMIN).expectOnly(diagnosedProblem, "privileges", "CAP_NET_ADMIN")
		}},
		{"no bpffs, and no right to mount one", natAtTC, func(r *rig, _ []*backend) {
			r.paste(r.node, r.doctorWithout(unix.CAP_SYS_ADMIN).expectOnly(diagnosedProblem, "bpffs", "CAP_SYS_ADMIN"))
			r.doctorWithout(unix.CAP_SYS_ADMIN).expectCalm().expect(diagnosedFine, "bpffs", "is on a bpffs")
		}},
		{"files in pinDir", natAtTC, func(r *rig, _ []*backend) {
			r.config.pinDir, r.config.stateDir = r.logs, r.dir
			r.doctor().expectOnly(diagnosedProblem, "bpffs", "empty directory")
		}},
		{"what a stopped lbd left", natAtTC, stoppedLBDFaults},
		{"a frozen lbd", usualMode, func(r *rig, _ []*backend) {
			r.startLBD()
			check(r.t, r.lbd.Signal(unix.SIGSTOP))
			check(r.t, unix.Waitid(unix.P_PID, r.lbd.Pid, nil, unix.WSTOPPED, nil))
			r.doctor().expectOnly(diagnosedProblem, "lbd", "does not answer")
		}},
		{"a broadcast address", natAtTC, func(r *rig, _ []*backend) {
			r.config.vip = "10.0.0.255"
			r.doctor().expectOnly(diagnosedProblem, "addresses", "broadcast")
		}},
		{"busy metrics port", natAtTC, func(r *rig, _ []*backend) {
			listener, err := r.node.Listen("tcp", r.config.metrics)
			check(r.t, err)
			defer listener.Close()
			r.doctor().expectOnly(diagnosedProblem, "lbd", "node.metrics", r.config.metrics)
		}},
		{"no such interface", natAtTC, func(r *rig, _ []*backend) {
			r.doctorBy(r.editConfig("node: {", "node: {interfaces: [eth0, eth9], ")).expectOnly(diagnosedProblem, "driver", "eth9")
		}},
		{"another XDP program", usualMode, func(r *rig, _ []*backend) {
			attachForeignXDP(r)
			r.paste(r.node, r.doctor().expectOnly(diagnosedProblem, "driver", "eth0", "another XDP program"))
			r.startLBD()
		}},
		{"a driver without XDP", usualMode, func(r *rig, _ []*backend) {
			r.shell(r.node, "ip link add br0 up type bridge", "ip address flush dev eth0", "ip link set eth0 master br0", "ip address add "+nodeIP+"/24 dev br0")
			r.doctor().expectOnly(diagnosedProblem, "driver", "br0", "no XDP", "hook: auto")
			r.config.mode.hook = l4.HookAuto
			r.doctor().expectCalm().expect(diagnosedFine, "driver", "br0", "at tc")
		}},
		{"a veth whose peer has no GRO", usualMode, func(r *rig, _ []*backend) {
			r.shell(r.node, "ip link add eth1 up type veth peer name far", "ip link set far up")
			c := r.doctorBy(r.editConfig("node: {", "node: {interfaces: [eth0, eth1], "))
			if strings.Contains(c.output, "its other end, which does not show here") { // before Linux 6.3
				c.expect(diagnosedUnchecked, "offloads", "eth1", "gro on tx off")
				return
			}
			c.expectOnly(diagnosedProblem, "offloads", "eth1", "gro on tx off")
		}},
		{"a narrow link", natAtTC, func(r *rig, _ []*backend) {
			r.shell(r.node, "ip link set eth0 mtu 1400")
			r.paste(r.node, r.doctor().expectOnly(diagnosedWarning, "mtu", "pool/b1, pool/b2", "1500", "1400"))
		}},
		{"a link that is down", natAtTC, func(r *rig, _ []*backend) {
			r.shell(r.node, "ip link set eth0 down")
			r.paste(r.node, r.doctor().expectOnly(diagnosedProblem, "routes", "eth0", "down"))
		}},
		{"no route", natAtTC, func(r *rig, _ []*backend) {
			r.config.members[1].ip = "10.2.0.12"
			r.doctor().expectOnly(diagnosedProblem, "routes", "pool/b2", "no route", "10.2.0.0/24")
		}},
		{"silent neighbours", natAtTC, func(r *rig, _ []*backend) {
			r.node.Sysctl("net/ipv4/neigh/eth0/retrans_time_ms", "100")
			r.node.AddRoute("10.2.0.0/16", "10.0.0.254")
			r.config.members = append(r.config.members, member{"absent", "10.0.0.77", 1}, member{"far", "10.2.0.1", 1})
			c := r.doctor()
			c.expect(diagnosedProblem, "routes", "pool/absent", "nothing answers ARP")
			c.expect(diagnosedProblem, "routes", "pool/far", "router 10.0.0.254")
		}},
		{"a silent router to the clients", natAtTC, func(r *rig, _ []*backend) {
			r.node.AddRoute("10.2.0.0/16", "10.0.0.254")
			r.startLBD()
			r.doctor().expectOnly(diagnosedWarning, "routes", "router 10.0.0.254", "clients behind it")
		}},
		{"a backend behind another interface", natAtTC, func(r *rig, _ []*backend) {
			r.lab.Segment("front").Join(r.node, "eth1", "10.3.0.1/24")
			r.doctorBy(r.editConfig("node: {", "node: {interfaces: eth1, ")).expectOnly(diagnosedWarning, "routes", "Add eth0 to node.interfaces")
		}},
		{"a taken address", natAtTC, func(r *rig, _ []*backend) {
			r.client.AddAddress("eth0", vip+"/32")
			r.doctor().expectOnly(diagnosedProblem, "addresses", vip, "keepalived")
		}},
		{"no NAT ports", natAtTC, func(r *rig, _ []*backend) {
			r.node.Sysctl("net/ipv4/ip_local_port_range", "1024 65535")
			r.paste(r.node, r.doctor().expectOnly(diagnosedProblem, "nat ports", "1024-65535"))
		}},
		{"few NAT ports", natAtTC, func(r *rig, _ []*backend) {
			few := []string{"node: {", "node: {natPorts: 2000-2599, "}
			r.doctorBy(r.editConfig(few...)).expectOnly(diagnosedWarning, "nat ports", "600 connections")
			r.doctorBy(r.editConfig(append(few, "forward:", "source: [10.0.0.200, 10.0.0.201], forward:")...)).
				expectCalm().expect(diagnosedFine, "nat ports", "1200")
		}},
		{"external addresses", natAtTC, externalFaults},
		{"routed addresses", dsrAtXDP, routedFaults},
		{"sync", dsrAtXDP, syncFaults},
		{"ipip backends", mode{l4.IPIP, l4.HookTC, l4.Maglev}, ipipFaults},
		{"failing probes", natAtTC, probeFaults},
		{"dsr backends", dsrAtXDP, dsrFaults},
		{"dsr backends for IPv6 and UDP", dsrAtXDP, dsrFaultsInOtherProtocols},
		{"dsr behind a router", dsrAtXDP, func(r *rig, _ []*backend) {
			r.addRemoteClient()
			r.config.members = append(r.config.members, member{"far", "10.1.0.2", 1})
			r.doctor().expect(diagnosedProblem, "routes", "10.1.0.2", "behind the router", "forward: ipip or nat")
		}},
	} {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			fault.test(patient(t, fault.mode))
		})
	}
}

func (r *rig) doctorWithout(capability int) checkup {
	r.t.Helper()
	return r.doctorBy(withoutCapability.command(append([]string{strconv.Itoa(capability)}, r.command("doctor").Args...)...))
}

func attachForeignXDP(r *rig) {
	r.t.Helper()
	const pass = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "foreign", Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, pass), asm.Return()}})
	check(r.t, err)
	defer program.Close()
	check(r.t, r.node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return netlink.LinkSetXdpFd(eth0, program.FD())
	}))
}

func stoppedLBDFaults(r *rig, _ []*backend) {
	r.startLBD()
	r.open(100)
	check(r.t, r.lbd.Stop(syscall.SIGTERM))
	r.doctor().expectOnly(diagnosedWarning, "lbd", "not running", "goes on forwarding")

	r.doctorBy(r.editConfig("/pins", "/other-pins")).expectOnly(diagnosedProblem, "bpffs", r.config.pinDir+" would still take the traffic")

	r.config.maxFlows = 100
	r.doctor().expectOnly(diagnosedWarning, "lbd", "not running")
	r.config.maxFlows = 99
	r.doctor().expect(diagnosedProblem, "bpffs", "too small for the 100 flows", "node.maxFlows")

	r.config.mode.hook = l4.HookUserspace
	fix := r.doctor().expectOnly(diagnosedProblem, "bpffs", "holds a data path")
	fix.commands = append([]string{fmt.Sprintf(`lbd() { %q "$@"; }`, lbdBinary())}, fix.commands...)
	r.paste(r.node, fix)
}

func probeFaults(r *rig, backends []*backend) {
	health := func(keys string) { r.config.setPoolKey("health", "{port: "+healthPort+", "+keys+"}") }
	health("path: /wrong")
	r.doctor().expectOnly(diagnosedProblem, "probes", "pool/b1, pool/b2", "/wrong 404", "health.path")

	health("path: /readyz")
	r.config.port = "7999"
	r.doctor().expectOnly(diagnosedProblem, "probes", "pool/b1, pool/b2", "port 7999 takes no connection")
	r.config.port = echoPort

	backends[1].freeze()
	health("timeout: 500ms")
	r.doctor().expect(diagnosedProblem, "probes", "pool/b2", "no answer", "frozen")

	health("path: /readyz")
	_ = backends[1].process.Stop(os.Kill)
	r.doctor().expectOnly(diagnosedProblem, "probes", "pool/b2", "connection refused")
	r.config.members[1].weight = 0
	r.doctor().expectOnly(diagnosedWarning, "probes", "pool/b2", "connection refused")
}

func dsrFaults(r *rig, backends []*backend) {
	b2 := backends[1].host
	r.doctor().expectCalm().expect(diagnosedFine, "dsr")
	r.shell(b2, "sysctl -w net.ipv4.conf.all.arp_ignore=0")
	r.paste(b2, r.doctor().expectOnly(diagnosedProblem, "addresses", "pool/b2: it answers ARP for "+vip))

	// One that routes passes the SYN back to lbd, which hands it to the other backend.
	r.config.members[1].weight = 0
	r.startLBD()
	r.awaitState(ready, "b1")
	r.config.members[1].weight = 1
	r.shell(b2, "ip address del "+vip+"/32 dev lo", "sysctl -w net.ipv4.ip_forward=1")
	r.paste(b2, r.doctor().expectOnly(diagnosedProblem, "dsr", "pool/b2: it does not answer for "+vip))
	r.reload()
	r.awaitState(ready, "b2")
	if got := r.sample(50); len(got) != 2 {
		r.t.Errorf("after the fix, connections went to %v, want both backends", got)
	}
}

func dsrFaultsInOtherProtocols(r *rig, backends []*backend) {
	const vip6 = "fd00::100"
	b1, b2 := backends[0].host, backends[1].host
	r.shell(b2, "ip address del "+vip+"/32 dev lo")
	r.paste(b2, r.doctorBy(r.editConfig("forward:", "protocol: udp, forward:")).expectOnly(diagnosedProblem, "dsr", "pool/b2: it does not answer"))

	r.node.AddAddress("eth0", "fd00::1/64")
	r.config.vip = vip6
	r.config.setPoolKey("health", "{type: tcp}")
	for i, host := range []*lab.Host{b1, b2} {
		r.config.members[i].ip = fmt.Sprintf("fd00::1%d", i+1)
		host.AddAddress("eth0", r.config.members[i].ip+"/64")
		listener, err := host.Listen("tcp6", net.JoinHostPort("::", echoPort))
		check(r.t, err)
		r.t.Cleanup(func() { _ = listener.Close() })
	}
	b1.HoldVIP(vip6)
	r.paste(b2, r.doctor().expectOnly(diagnosedProblem, "dsr", "pool/b2: it does not answer for "+vip6))
	b1.AddAddress("eth0", vip6+"/128")
	r.doctor().expectOnly(diagnosedProblem, "addresses", "pool/b1: it answers NDP for "+vip6)
	r.shell(b1, "ip address del "+vip6+"/128 dev eth0")

	// A server that listens on its own address alone.
	r.config.port, r.config.members = "7998", r.config.members[:1]
	listener, err := b1.Listen("tcp6", net.JoinHostPort("fd00::11", r.config.port))
	check(r.t, err)
	defer listener.Close()
	r.doctor().expectOnly(diagnosedProblem, "dsr", "pool/b1", "nothing listens on [fd00::100]:7998")
}

func TestDoctorAndOtherUsers(t *testing.T) {
	const nobody = 65534
	r, _ := patient(t, dsrAtXDP)
	asUser := func() checkup { return r.doctorBy(asNobody(t, r.command("doctor"))) }
	c := asUser().expectCalm()
	c.expect(diagnosedFine, "probes", "2 of 2")
	for _, topic := range []string{"privileges", "mtu", "addresses", "dsr"} {
		c.expect(diagnosedUnchecked, topic, "as root")
	}

	token := r.write("token", []byte("secret"))
	check(t, os.Chmod(token, 0o600))
	r.config.setPoolKey("health", fmt.Sprintf("{port: %s, tokenFile: %q}", healthPort, token))
	r.saveConfig()
	c = asUser().expectCalm()
	c.expect(diagnosedUnchecked, "config", token)
	c.expect(diagnosedUnchecked, "probes")
	c.expect(diagnosedFine, "routes")

	// Root can read the token, but the owner of stateDir is who runs lbd.
	check(t, os.Mkdir(r.config.stateDir, 0o750))
	check(t, os.Chown(r.config.stateDir, nobody, nobody))
	c = r.doctor()
	fix := c.expect(diagnosedProblem, "config", "cannot read "+token)
	fix.commands = append(fix.commands, c.expect(diagnosedWarning, "bpffs", "cannot mount").commands...)
	r.paste(r.node, fix)
	asUser().expect(diagnosedFine, "probes", "2 of 2")
}
