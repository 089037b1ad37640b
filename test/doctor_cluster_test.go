package test

import (
	"fmt"
	"net"
	"os"

	"github.com/lbd/lbd/internal/lab"
)

// externalFaults has the client play the other node.
func externalFaults(r *rig, _ []*backend) {
	r.config.service = []string{"vip: external", "source: " + secondVIP}
	hold := func(host *lab.Host, verb string, ips ...string) {
		for _, ip := range ips {
			r.shell(host, fmt.Sprintf("ip address %s %s/32 dev eth0", verb, ip))
		}
	}
	r.doctor().expectCalm()
	r.doctorBy(r.editConfig("hook: tc", "hook: userspace", ", source: "+secondVIP, "")).expectCalm().expect(diagnosedFine, "privileges", "needs none")
	r.startLBD()
	r.doctor().expectOnly(diagnosedWarning, "addresses", vip, secondVIP, "no node holds it")

	hold(r.client, "add", vip, secondVIP)
	r.doctor().expectCalm().expect(diagnosedFine, "addresses", "stands by")
	r.shell(r.client, "ip link set eth0 address 00:00:5e:00:01:33")
	r.doctor().expectOnly(diagnosedWarning, "addresses", "use_vmac")
	r.shell(r.client, "ip link set eth0 address 02:00:00:00:00:33")

	hold(r.node, "add", vip, secondVIP)
	r.doctor().expectOnly(diagnosedProblem, "addresses", vip, "both hold it", "VRRP")
	hold(r.client, "del", vip)
	hold(r.node, "del", secondVIP)
	r.doctor().expectOnly(diagnosedProblem, "addresses", secondVIP, "not this source address")
}

func routedFaults(r *rig, backends []*backend) {
	r.config.service = []string{"vip: routed"}
	r.doctor().expectOnly(diagnosedWarning, "addresses", vip, "in a network of eth0")

	r.config.vip = "10.9.0.100"
	for _, b := range backends {
		b.host.HoldVIP(r.config.vip)
	}
	r.doctor().expectCalm().expect(diagnosedFine, "addresses", "once it is ready")
	r.node.AddAddress("lo", r.config.vip+"/32")
	r.paste(r.node, r.doctor().expectOnly(diagnosedProblem, "addresses", "on lo for good"))

	r.startLBD()
	r.doctor().expectCalm()
}

func syncFaults(r *rig, _ []*backend) {
	r.config.service = []string{"vip: external"}
	r.client.AddAddress("eth0", vip+"/32")
	configure := func(r *rig, listen, peer, key string) {
		check(r.t, os.Chmod(r.write("sync.key", []byte(key)), 0o600))
		r.config.node = []string{fmt.Sprintf(`sync: {listen: "%s:9181", peers: ["%s:9181", "%s:9181"], keyFile: sync.key}`, listen, nodeIP, peer)}
	}
	const key = "the key of the first node"
	other := r.addSecondNode()
	other.config.vip = vip

	configure(r, "0.0.0.0", secondNodeIP, key)
	r.doctor().expectCalm().expect(diagnosedUnchecked, "sync", secondNodeIP, "not listening yet")
	check(r.t, os.Chmod(r.write("sync.key", []byte(key)), 0o644))
	r.paste(r.node, r.doctor().expectOnly(diagnosedWarning, "sync", "every user can read"))

	listener, err := r.node.Listen("tcp4", ":9181")
	check(r.t, err)
	r.doctor().expectOnly(diagnosedProblem, "sync", "another program has")
	check(r.t, listener.Close())
	configure(r, "10.0.0.77", secondNodeIP, key)
	r.doctor().expectOnly(diagnosedProblem, "sync", "10.0.0.77 is not an address of this node")
	configure(r, nodeIP, "10.2.0.1", key)
	r.doctor().expectOnly(diagnosedWarning, "sync", "10.2.0.1", "cannot be reached")

	configure(r, nodeIP, secondNodeIP, key)
	configure(other, secondNodeIP, secondNodeIP, "the key of the second node")
	other.saveConfig()
	other.lbd = other.start(other.node, other.command("run"))
	other.awaitPage("/livez")
	r.startLBD()
	r.doctor().expectOnly(diagnosedProblem, "sync", secondNodeIP, "another key")
}

func ipipFaults(r *rig, backends []*backend) {
	for _, b := range backends {
		b.host.HoldVIP(vip)
	}
	r.unwrapIPIP(backends[0].host)
	r.doctor().expectOnly(diagnosedProblem, "ipip", "pool/b2: it does not answer for "+vip, "lbd-backend ipip "+vip)
	r.unwrapIPIP(backends[1].host)
	r.doctor().expectCalm().expect(diagnosedFine, "ipip", "each backend holds")
}

// unwrapIPIP stands in for the tunnel device, which not every kernel has.
func (r *rig) unwrapIPIP(host *lab.Host) {
	r.t.Helper()
	outer, err := host.ListenPacket("ip4:4", "0.0.0.0")
	check(r.t, err)
	inner, err := host.ListenPacket("ip4:255", "0.0.0.0")
	check(r.t, err)
	r.t.Cleanup(func() { _ = outer.Close() })
	go func() {
		defer inner.Close()
		packet := make([]byte, 1500)
		for n, _, err := outer.ReadFrom(packet); err == nil; n, _, err = outer.ReadFrom(packet) {
			_, _ = inner.WriteTo(packet[:n], &net.IPAddr{IP: net.ParseIP(vip)})
		}
	}()
}
