package l4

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
	"github.com/lbd/lbd/test/internal/rig"
)

const (
	firstSource  = "10.0.0.201"
	secondSource = "10.0.0.202"
	sourceOfIPv6 = "fd00::201"

	// ownPortHealth probes the port that the clients use.
	ownPortHealth = "{type: tcp, interval: 300ms, timeout: 1500ms, downAfter: 3s}"
)

// natHooks is nat at XDP and at tc.
var natHooks = rig.Modes[:2]

// setInputRules replaces a host's input firewall with nftables rules.
func setInputRules(r *rig.Rig, host *lab.Host, rules ...string) {
	r.T.Helper()
	r.Shell(host, fmt.Sprintf("nft 'flush ruleset; table inet filter { chain input { type filter hook input priority 0\n%s\n}; }'", strings.Join(rules, "\n")))
}

// awaitStateBecause waits for a backend to have a state, and a reason with all the words.
func awaitStateBecause(r *rig.Rig, name, state string, words ...string) {
	r.T.Helper()
	eventually.Succeeds(r.T, rig.Patience, func() error {
		b := r.Backend(name)
		if b.State != state || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(b.Reason, word) }) {
			return fmt.Errorf("%s is %q (%s), want %s with %q", name, b.State, b.Reason, state, words)
		}
		return nil
	})
}

// expectSteady fails if a backend changes its state while action runs.
func expectSteady(r *rig.Rig, action func(), names ...string) {
	r.T.Helper()
	since := map[string]time.Time{}
	for _, name := range names {
		since[name] = r.Backend(name).Since
	}
	action()
	for _, name := range names {
		if b := r.Backend(name); !b.Since.Equal(since[name]) {
			r.T.Errorf("%s changed its state, and is now %s (%s)", name, b.State, b.Reason)
		}
	}
}

func expectOnlyBackend(r *rig.Rig, ip, name string) {
	r.T.Helper()
	all := r.OpenAt(30, ip)
	defer all.Close()
	if got := all.Spread(); got[name] != len(all) {
		r.T.Errorf("connections to %s went to %v, want only %s", ip, got, name)
	}
}

func expectConnectionRefused(r *rig.Rig, ip string) {
	r.T.Helper()
	if _, err := r.DialAt(ip); !errors.Is(err, syscall.ECONNREFUSED) {
		r.T.Errorf("a connection to %s got %v, want a refusal", ip, err)
	}
}

func withSource(sources string) func(*rig.Config) {
	return func(c *rig.Config) { c.Service = append(c.Service, "source: "+sources) }
}

func withOwnPortHealth(c *rig.Config) { c.SetPoolKey("health", ownPortHealth) }

func TestBackendsThatShutOutASourceAreNotReady(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, natHooks, func(t *testing.T, m rig.Mode) {
		r := rig.New(t, m)
		r.Config.VIP6 = "fd00::100"
		b1, b2, b3, b4 := r.AddBackend(), r.AddBackend(), r.AddBackend(), r.AddBackend()
		r.Client.AddAddress("eth0", "fd00::2/64")
		r.Node.AddAddress("eth0", "fd00::1/64")
		b4.Host.AddAddress("eth0", "fd00::14/64")
		r.Config.Members[3].IP = "fd00::14"
		withSource(fmt.Sprintf("[%s, %s, %q]", firstSource, secondSource, sourceOfIPv6))(&r.Config)
		withOwnPortHealth(&r.Config)
		setInputRules(r, b1.Host, "ip saddr "+firstSource+" drop")
		setInputRules(r, b2.Host, "ip saddr "+secondSource+" meta l4proto tcp reject with tcp reset")
		setInputRules(r, b4.Host, "ip6 saddr "+sourceOfIPv6+" meta l4proto tcp reject with icmpv6 admin-prohibited")
		r.Doctor().Expect(rig.LevelSkip, "probes", "does not hold source "+firstSource)

		r.StartLBD()
		expectSteady(r, func() {
			r.AwaitState(rig.Ready, "b3")
			expectOnlyBackend(r, rig.VIP, "b3") // before any probe of b1 has timed out
			awaitStateBecause(r, "b1", rig.Draining, "source "+firstSource, "no answer", "pass from the node's own address")
			awaitStateBecause(r, "b2", rig.Draining, "source "+secondSource, "connection refused")
			awaitStateBecause(r, "b4", rig.Draining, "source "+sourceOfIPv6, "pass from")
		}, "b1", "b2", "b4")
		report := r.Doctor()
		report.Expect(rig.LevelFail, "probes", "pool/b1", "from source "+firstSource, "firewall")
		report.Expect(rig.LevelFail, "probes", "pool/b2", "from source "+secondSource)
		report.Expect(rig.LevelFail, "probes", "pool/b4", "from source "+sourceOfIPv6)

		setInputRules(r, b3.Host, "ip saddr "+secondSource+" drop")
		awaitStateBecause(r, "b3", rig.Draining, "source "+secondSource, "pass from")
		expectConnectionRefused(r, rig.VIP)
		expectConnectionRefused(r, r.Config.VIP6)
		if status := r.Status(); !status.Ready || status.Pools[0].FailOpen {
			t.Errorf("the node is ready: %v, and the pool fails open: %v; want only the first", status.Ready, status.Pools[0].FailOpen)
		}

		for _, b := range []*rig.Backend{b1, b2, b3, b4} {
			setInputRules(r, b.Host)
		}
		r.AwaitState(rig.Ready, "b1", "b2", "b3", "b4")
		expectOnlyBackend(r, r.Config.VIP6, "b4")
		r.Doctor().Expect(rig.LevelOK, "probes", "4 of 4 backends passed")
	})
}

func TestEachUserOfAPoolMeetsItsOwnFirewall(t *testing.T) {
	rig.Parallel(t)
	const otherVIP = "10.0.0.102"
	rig.InModes(t, natHooks, func(t *testing.T, m rig.Mode) {
		r := rig.New(t, m)
		b1, b2 := r.AddBackend(), r.AddBackend()
		withOwnPortHealth(&r.Config)
		r.Config.SetPoolKey("drainTimeout", "5s")
		pools := "pools:\n" + r.Config.PoolYAML("pool", r.Config.Members)
		service := func(name, ip, more string) string {
			return fmt.Sprintf("  - {name: %s, pool: pool, listen: \"%s:%s\", balance: %s%s}\n", name, ip, rig.EchoPort, m.Balance, more)
		}
		sourced := "services:\n" + service("first", rig.VIP, ", source: "+firstSource) + service("second", rig.SecondVIP, ", source: "+secondSource)
		r.Config.Body = sourced + pools

		// No client comes from the node's own address, so a backend need not admit it.
		setInputRules(r, b1.Host, "ip saddr "+rig.NodeIP+" drop")
		r.StartLBD()
		awaitStateBecause(r, "b1", rig.Ready, "from the node's own address fail", "pass from source")
		r.AwaitState(rig.Ready, "b2")
		r.Doctor().ExpectOnly(rig.LevelWarn, "probes", "pool/b1", "from the node's own address fails", "Admit "+rig.NodeIP)
		onFirst, _ := r.Open(30).Split(t, "b1")

		r.Config.Body = sourced + service("plain", otherVIP, "") + pools
		r.Reload()
		awaitStateBecause(r, "b1", rig.Draining, "from the node's own address fail")
		expectOnlyBackend(r, otherVIP, "b2")

		// No backend admits every address now, and each service gets those that admit its own.
		stranded, spared := r.OpenAt(5, rig.VIP), r.OpenAt(5, rig.SecondVIP, otherVIP)
		setInputRules(r, b2.Host, "ip saddr "+firstSource+" drop")
		awaitStateBecause(r, "b2", rig.Draining, "source "+firstSource)
		expectOnlyBackend(r, rig.VIP, "b1")
		expectOnlyBackend(r, otherVIP, "b2")
		stranded.AwaitResets(t, time.Now())
		spared.ExpectAlive(t, "drainTimeout passed for another source")
		onFirst.ExpectAlive(t, "drainTimeout passed for the node's own address")
	})
}

func TestTheL7TierIsServedWhileTheSourceIsShutOut(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, natHooks, func(t *testing.T, m rig.Mode) {
		r, backends := rig.Serving(t, m, withSource(firstSource), withOwnPortHealth, rig.WithL7("select: {sources: ["+rig.RemoteNetwork+"]}"))
		selected := r.AddRemoteClient()
		rig.During(t, func() {
			for _, b := range backends {
				setInputRules(r, b.Host, "ip saddr "+firstSource+" reject")
			}
			for _, b := range backends {
				awaitStateBecause(r, b.Name, rig.Draining, "source "+firstSource)
			}
		}, func() error {
			_, err := rig.Fetch(selected, "GET", "http://"+rig.VIP+":"+rig.WebPort+"/")
			return err
		})
		if _, err := rig.Fetch(r.Client, "GET", "http://"+rig.VIP+":"+rig.WebPort+"/"); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a client at L4 got %v, want a refusal", err)
		}
	})
}

func TestAHealthPortsFirewallAloneCostsNoClient(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, natHooks, func(t *testing.T, m rig.Mode) {
		r := rig.New(t, m)
		b1 := r.AddBackend()
		withSource(firstSource)(&r.Config)
		r.Config.SetPoolKey("health", "{type: http, path: /readyz, port: "+rig.HealthPort+", interval: 300ms, timeout: 1500ms}")
		setInputRules(r, b1.Host, "ip saddr "+firstSource+" tcp dport "+rig.HealthPort+" drop")
		r.StartLBD()
		awaitStateBecause(r, "b1", rig.Draining, "source "+firstSource, "pass from")
		expectOnlyBackend(r, rig.VIP, "b1")

		// The first client's unanswered SYN shows that its own port is shut too.
		setInputRules(r, b1.Host, "ip saddr "+firstSource+" drop")
		expectConnectionRefused(r, rig.VIP)
	})
}

func TestProbesFollowASourceThatMoves(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, natHooks, func(t *testing.T, m rig.Mode) {
		r, backends := rig.Serving(t, m, withSource(firstSource), withOwnPortHealth, func(c *rig.Config) { c.Service = append(c.Service, "vip: "+string(l4.VIPExternal)) })
		r.Node.Sysctl("net/ipv4/ip_nonlocal_bind", "1") // as on most nodes that ran HAProxy
		r.Node.AddAddress("eth0", rig.VIP+"/32")
		address := func(verb string) { r.Shell(r.Node, "ip address "+verb+" "+firstSource+"/32 dev eth0") }
		address("add")
		held := r.Open(30)
		setInputRules(r, backends[0].Host, "ip saddr "+firstSource+" ct state new tcp flags syn drop")

		expectSteady(r, func() {
			for range 2 {
				awaitStateBecause(r, "b1", rig.Draining, "source "+firstSource)
				address("del")
				awaitStateBecause(r, "b1", rig.Ready, "probes pass")
				address("add")
			}
			for i := range 10 {
				address("del")
				time.Sleep(time.Duration(i) * 40 * time.Millisecond)
				address("add")
			}
			awaitStateBecause(r, "b1", rig.Draining, "source "+firstSource)
		}, "b2", "b3")
		held.ExpectAlive(t, "the source came and went")
		r.ExpectNoResets()
	})
}

func TestProbesTakeNoPortOfANATFlow(t *testing.T) {
	rig.Parallel(t)
	// These are the node's ephemeral ports, and at first NAT's too.
	const first, last = 40000, 40255
	rig.InModes(t, natHooks, func(t *testing.T, m rig.Mode) {
		r := rig.New(t, m)
		b1 := r.AddBackend()
		r.Node.Sysctl("net/ipv4/ip_local_port_range", fmt.Sprint(first, last))
		r.Node.Sysctl("net/ipv4/tcp_max_tw_buckets", "0") // or the test's own requests would use them up
		withSource(firstSource)(&r.Config)
		r.Config.SetPoolKey("health", "{type: tcp, interval: 100ms}")
		r.Config.Node = []string{fmt.Sprintf("natPorts: %d-%d", first, last)}
		r.StartLBD()
		r.AwaitState(rig.Ready, "b1")
		held := r.Open(200)

		expectProbesToSpareThem := func(when string) {
			setInputRules(r, b1.Host, "ip saddr "+firstSource+" tcp flags syn counter")
			eventually.Succeeds(t, rig.Patience, func() error {
				var packets int
				_, counter, _ := strings.Cut(outputOn(r, b1.Host, "nft", "list", "ruleset"), "counter packets")
				if _, err := fmt.Sscan(counter, &packets); err != nil || packets < 10 {
					return fmt.Errorf("%d probes came from the source: %w", packets, err)
				}
				time.Sleep(rig.ProbeInterval)
				return nil
			})
			// The backend's kernel counts each SYN that has the ports of an open connection.
			if counters := strings.Fields(outputOn(r, b1.Host, "nstat", "-asz", "TcpExtTCPSYNChallenge")); counters[2] != "0" {
				t.Errorf("%s, %s probes took a connection's port", when, counters[2])
			}
			held.ExpectAlive(t, when)
		}
		expectProbesToSpareThem("with the ephemeral ports as natPorts")

		_ = r.LBD.Stop(syscall.SIGKILL) // which it reports
		r.Config.Node = nil
		r.StartLBD()
		expectProbesToSpareThem("with flows from earlier natPorts")
	})
}

// outputOn runs a program on a host.
func outputOn(r *rig.Rig, host *lab.Host, program string, args ...string) string {
	r.T.Helper()
	on := *r
	on.Node = host
	output, exitStatus := on.Run(exec.Command(program, args...))
	if exitStatus != 0 {
		r.T.Fatalf("%s on %s: exit status %d:\n%s", program, host, exitStatus, output)
	}
	return output
}
