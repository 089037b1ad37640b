package test

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	firstSource  = "10.0.0.201"
	secondSource = "10.0.0.202"
	sourceOfIPv6 = "fd00::201"

	// ownPortHealth probes the port that the clients use.
	ownPortHealth = "{type: tcp, interval: 300ms, timeout: 1500ms, downAfter: 3s}"
)

// natHooks is nat at XDP and at tc.
var natHooks = modes[:2]

// setInputRules replaces a host's input firewall with nftables rules.
func (r *rig) setInputRules(host *lab.Host, rules ...string) {
	r.t.Helper()
	r.shell(host, fmt.Sprintf("nft 'flush ruleset; table inet filter { chain input { type filter hook input priority 0\n%s\n}; }'", strings.Join(rules, "\n")))
}

// awaitStateBecause waits for a backend to have a state, and a reason with all the words.
func (r *rig) awaitStateBecause(name, state string, words ...string) {
	r.t.Helper()
	eventually.Succeeds(r.t, patience, func() error {
		b := r.backend(name)
		if b.State != state || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(b.Reason, word) }) {
			return fmt.Errorf("%s is %q (%s), want %s with %q", name, b.State, b.Reason, state, words)
		}
		return nil
	})
}

// expectSteady fails if a backend changes its state while action runs.
func (r *rig) expectSteady(action func(), names ...string) {
	r.t.Helper()
	since := map[string]time.Time{}
	for _, name := range names {
		since[name] = r.backend(name).Since
	}
	action()
	for _, name := range names {
		if b := r.backend(name); !b.Since.Equal(since[name]) {
			r.t.Errorf("%s changed its state, and is now %s (%s)", name, b.State, b.Reason)
		}
	}
}

func (r *rig) expectOnlyBackend(ip, name string) {
	r.t.Helper()
	all := r.openAt(30, ip)
	defer all.close()
	if got := all.spread(); got[name] != len(all) {
		r.t.Errorf("connections to %s went to %v, want only %s", ip, got, name)
	}
}

func (r *rig) expectConnectionRefused(ip string) {
	r.t.Helper()
	if _, err := r.dialAt(ip); !errors.Is(err, syscall.ECONNREFUSED) {
		r.t.Errorf("a connection to %s got %v, want a refusal", ip, err)
	}
}

func withSource(sources string) func(*config) {
	return func(c *config) { c.service = append(c.service, "source: "+sources) }
}

func withOwnPortHealth(c *config) { c.setPoolKey("health", ownPortHealth) }

func TestBackendsThatShutOutASourceAreNotReady(t *testing.T) {
	t.Parallel()
	inModes(t, natHooks, func(t *testing.T, m mode) {
		r := newRig(t, m)
		r.config.vip6 = "fd00::100"
		b1, b2, b3, b4 := r.addBackend(), r.addBackend(), r.addBackend(), r.addBackend()
		r.client.AddAddress("eth0", "fd00::2/64")
		r.node.AddAddress("eth0", "fd00::1/64")
		b4.host.AddAddress("eth0", "fd00::14/64")
		r.config.members[3].ip = "fd00::14"
		withSource(fmt.Sprintf("[%s, %s, %q]", firstSource, secondSource, sourceOfIPv6))(&r.config)
		withOwnPortHealth(&r.config)
		r.setInputRules(b1.host, "ip saddr "+firstSource+" drop")
		r.setInputRules(b2.host, "ip saddr "+secondSource+" meta l4proto tcp reject with tcp reset")
		r.setInputRules(b4.host, "ip6 saddr "+sourceOfIPv6+" meta l4proto tcp reject with icmpv6 admin-prohibited")
		r.doctor().expect(diagnosedUnchecked, "probes", "does not hold source "+firstSource)

		r.startLBD()
		r.expectSteady(func() {
			r.awaitState(ready, "b3")
			r.expectOnlyBackend(vip, "b3") // before any probe of b1 has timed out
			r.awaitStateBecause("b1", draining, "source "+firstSource, "no answer", "pass from the node's own address")
			r.awaitStateBecause("b2", draining, "source "+secondSource, "connection refused")
			r.awaitStateBecause("b4", draining, "source "+sourceOfIPv6, "pass from")
		}, "b1", "b2", "b4")
		report := r.doctor()
		report.expect(diagnosedProblem, "probes", "pool/b1", "from source "+firstSource, "firewall")
		report.expect(diagnosedProblem, "probes", "pool/b2", "from source "+secondSource)
		report.expect(diagnosedProblem, "probes", "pool/b4", "from source "+sourceOfIPv6)

		r.setInputRules(b3.host, "ip saddr "+secondSource+" drop")
		r.awaitStateBecause("b3", draining, "source "+secondSource, "pass from")
		r.expectConnectionRefused(vip)
		r.expectConnectionRefused(r.config.vip6)
		if status := r.status(); !status.Ready || status.Pools[0].FailOpen {
			t.Errorf("the node is ready: %v, and the pool fails open: %v; want only the first", status.Ready, status.Pools[0].FailOpen)
		}

		for _, b := range []*backend{b1, b2, b3, b4} {
			r.setInputRules(b.host)
		}
		r.awaitState(ready, "b1", "b2", "b3", "b4")
		r.expectOnlyBackend(r.config.vip6, "b4")
		r.doctor().expect(diagnosedFine, "probes", "4 of 4 backends passed")
	})
}

func TestEachUserOfAPoolMeetsItsOwnFirewall(t *testing.T) {
	t.Parallel()
	const otherVIP = "10.0.0.102"
	inModes(t, natHooks, func(t *testing.T, m mode) {
		r := newRig(t, m)
		b1, b2 := r.addBackend(), r.addBackend()
		withOwnPortHealth(&r.config)
		r.config.setPoolKey("drainTimeout", "5s")
		pools := "pools:\n" + r.config.poolYAML("pool", r.config.members)
		service := func(name, ip, more string) string {
			return fmt.Sprintf("  - {name: %s, pool: pool, listen: \"%s:%s\", balance: %s%s}\n", name, ip, echoPort, m.balance, more)
		}
		sourced := "services:\n" + service("first", vip, ", source: "+firstSource) + service("second", secondVIP, ", source: "+secondSource)
		r.config.body = sourced + pools

		// No client comes from the node's own address, so a backend need not admit it.
		r.setInputRules(b1.host, "ip saddr "+nodeIP+" drop")
		r.startLBD()
		r.awaitStateBecause("b1", ready, "from the node's own address fail", "pass from source")
		r.awaitState(ready, "b2")
		r.doctor().expectOnly(diagnosedWarning, "probes", "pool/b1", "from the node's own address fails", "Admit "+nodeIP)
		onFirst, _ := r.open(30).split(t, "b1")

		r.config.body = sourced + service("plain", otherVIP, "") + pools
		r.reload()
		r.awaitStateBecause("b1", draining, "from the node's own address fail")
		r.expectOnlyBackend(otherVIP, "b2")

		// No backend admits every address now, and each service gets those that admit its own.
		stranded, spared := r.openAt(5, vip), r.openAt(5, secondVIP, otherVIP)
		r.setInputRules(b2.host, "ip saddr "+firstSource+" drop")
		r.awaitStateBecause("b2", draining, "source "+firstSource)
		r.expectOnlyBackend(vip, "b1")
		r.expectOnlyBackend(otherVIP, "b2")
		stranded.awaitResets(t, time.Now())
		spared.expectAlive(t, "drainTimeout passed for another source")
		onFirst.expectAlive(t, "drainTimeout passed for the node's own address")
	})
}

func TestTheL7TierIsServedWhileTheSourceIsShutOut(t *testing.T) {
	t.Parallel()
	inModes(t, natHooks, func(t *testing.T, m mode) {
		r, backends := serving(t, m, withSource(firstSource), withOwnPortHealth, withL7("select: {sources: ["+remoteNetwork+"]}"))
		selected := r.addRemoteClient()
		during(t, func() {
			for _, b := range backends {
				r.setInputRules(b.host, "ip saddr "+firstSource+" reject")
			}
			for _, b := range backends {
				r.awaitStateBecause(b.name, draining, "source "+firstSource)
			}
		}, func() error {
			_, err := fetch(selected, "GET", "http://"+vip+":"+webPort+"/")
			return err
		})
		if _, err := fetch(r.client, "GET", "http://"+vip+":"+webPort+"/"); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a client at L4 got %v, want a refusal", err)
		}
	})
}

func TestAHealthPortsFirewallAloneCostsNoClient(t *testing.T) {
	t.Parallel()
	inModes(t, natHooks, func(t *testing.T, m mode) {
		r := newRig(t, m)
		b1 := r.addBackend()
		withSource(firstSource)(&r.config)
		r.config.setPoolKey("health", "{type: http, path: /readyz, port: "+healthPort+", interval: 300ms, timeout: 1500ms}")
		r.setInputRules(b1.host, "ip saddr "+firstSource+" tcp dport "+healthPort+" drop")
		r.startLBD()
		r.awaitStateBecause("b1", draining, "source "+firstSource, "pass from")
		r.expectOnlyBackend(vip, "b1")

		// The first client's unanswered SYN shows that its own port is shut too.
		r.setInputRules(b1.host, "ip saddr "+firstSource+" drop")
		r.expectConnectionRefused(vip)
	})
}

func TestProbesFollowASourceThatMoves(t *testing.T) {
	t.Parallel()
	inModes(t, natHooks, func(t *testing.T, m mode) {
		r, backends := serving(t, m, withSource(firstSource), withOwnPortHealth, func(c *config) { c.service = append(c.service, "vip: "+string(l4.VIPExternal)) })
		r.node.Sysctl("net/ipv4/ip_nonlocal_bind", "1") // as on most nodes that ran HAProxy
		r.node.AddAddress("eth0", vip+"/32")
		address := func(verb string) { r.shell(r.node, "ip address "+verb+" "+firstSource+"/32 dev eth0") }
		address("add")
		held := r.open(30)
		r.setInputRules(backends[0].host, "ip saddr "+firstSource+" ct state new tcp flags syn drop")

		r.expectSteady(func() {
			for range 2 {
				r.awaitStateBecause("b1", draining, "source "+firstSource)
				address("del")
				r.awaitStateBecause("b1", ready, "probes pass")
				address("add")
			}
			for i := range 10 {
				address("del")
				time.Sleep(time.Duration(i) * 40 * time.Millisecond)
				address("add")
			}
			r.awaitStateBecause("b1", draining, "source "+firstSource)
		}, "b2", "b3")
		held.expectAlive(t, "the source came and went")
		r.expectNoResets()
	})
}

func TestProbesTakeNoPortOfANATFlow(t *testing.T) {
	t.Parallel()
	// These are the node's ephemeral ports, and at first NAT's too.
	const first, last = 40000, 40255
	inModes(t, natHooks, func(t *testing.T, m mode) {
		r := newRig(t, m)
		b1 := r.addBackend()
		r.node.Sysctl("net/ipv4/ip_local_port_range", fmt.Sprint(first, last))
		r.node.Sysctl("net/ipv4/tcp_max_tw_buckets", "0") // or the test's own requests would use them up
		withSource(firstSource)(&r.config)
		r.config.setPoolKey("health", "{type: tcp, interval: 100ms}")
		r.config.node = []string{fmt.Sprintf("natPorts: %d-%d", first, last)}
		r.startLBD()
		r.awaitState(ready, "b1")
		held := r.open(200)

		expectProbesToSpareThem := func(when string) {
			r.setInputRules(b1.host, "ip saddr "+firstSource+" tcp flags syn counter")
			eventually.Succeeds(t, patience, func() error {
				var packets int
				_, counter, _ := strings.Cut(r.outputOn(b1.host, "nft", "list", "ruleset"), "counter packets")
				if _, err := fmt.Sscan(counter, &packets); err != nil || packets < 10 {
					return fmt.Errorf("%d probes came from the source: %w", packets, err)
				}
				time.Sleep(probeInterval)
				return nil
			})
			// The backend's kernel counts each SYN that has the ports of an open connection.
			if counters := strings.Fields(r.outputOn(b1.host, "nstat", "-asz", "TcpExtTCPSYNChallenge")); counters[2] != "0" {
				t.Errorf("%s, %s probes took a connection's port", when, counters[2])
			}
			held.expectAlive(t, when)
		}
		expectProbesToSpareThem("with the ephemeral ports as natPorts")

		_ = r.lbd.Stop(syscall.SIGKILL) // which it reports
		r.config.node = nil
		r.startLBD()
		expectProbesToSpareThem("with flows from earlier natPorts")
	})
}

// outputOn runs a program on a host.
func (r *rig) outputOn(host *lab.Host, program string, args ...string) string {
	r.t.Helper()
	on := *r
	on.node = host
	output, exitStatus := on.run(exec.Command(program, args...))
	if exitStatus != 0 {
		r.t.Fatalf("%s on %s: exit status %d:\n%s", program, host, exitStatus, output)
	}
	return output
}
