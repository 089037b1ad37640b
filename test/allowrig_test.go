package test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

// The client's two addresses. Each has a [twin].
const (
	friendIP   = "10.1.0.2"
	strangerIP = "10.1.0.9"
)

// entrance is a service of an [allowRig]. It listens on the VIP and on its twin.
type entrance struct {
	name     string
	protocol l4.Protocol
	port     string
	keys     string
	// request gets an answer from the backend that holds reply.
	request, reply string
}

var (
	tcpEntrance  = entrance{"tcp", l4.TCP, echoPort, "pool: echo", "hello\n", "b1 hello"}
	udpEntrance  = entrance{"udp", l4.UDP, echoPort, "pool: echo", "hello\n", "b1 sees"}
	webEntrance  = entrance{"web", l4.TCP, webPort, "pool: web, l7: {}", "GET / HTTP/1.1\r\nHost: web\r\n\r\n", "200 OK"}
	allEntrances = []entrance{tcpEntrance, udpEntrance, webEntrance}
)

// allowRig is one node with one backend, and a client that has a friend's and a stranger's addresses.
type allowRig struct{ *siteNode }

// newAllowRig starts no lbd yet.
func newAllowRig(t *testing.T, hook l4.Hook) allowRig {
	t.Helper()
	installed(t, "nft")
	s := newSite(t, vrrp{}, mode{l4.NAT, hook, l4.Maglev}, 1, 1)
	s.prepareBackend(s.backends[0], l4.NAT, vip)
	s.client.AddAddress("eth0", strangerIP+"/24")
	s.client.AddAddress("eth0", twin(strangerIP)+"/64")
	check(t, s.lab.Err())
	r := allowRig{s.nodes[0]}
	r.install(lbdBinary())
	return r
}

// only returns the value of allow that admits the hosts in both families.
func only(ips ...string) string {
	var both []string
	for _, ip := range ips {
		both = append(both, ip, twin(ip))
	}
	return `["` + strings.Join(both, `", "`) + `"]`
}

// configure saves a config with the services. They have no allow if it is empty.
func (r allowRig) configure(allow string, entrances ...entrance) {
	var services strings.Builder
	for _, e := range entrances {
		if allow != "" {
			e.keys += ", allow: " + allow
		}
		fmt.Fprintf(&services, "  - {name: %s, protocol: %s, listen: [%q, %q], %s}\n",
			e.name, e.protocol, net.JoinHostPort(vip, e.port), net.JoinHostPort(twin(vip), e.port), e.keys)
	}
	web := config{port: webPort, pool: r.config.pool}
	r.config.body = "services:\n" + services.String() + "pools:\n" + r.config.poolYAML("echo", r.config.members) + web.poolYAML("web", r.config.members[:1])
	r.saveConfig()
}

func (r allowRig) startUp() {
	r.t.Helper()
	r.launch()
	r.awaitReady()
}

func (r allowRig) stop() {
	r.t.Helper()
	check(r.t, r.lbd.Stop(syscall.SIGTERM))
}

// loseKernelState does to a stopped lbd what a reboot does. It leaves stateDir alone.
func (r allowRig) loseKernelState() {
	r.t.Helper()
	elsewhere := r.config
	elsewhere.stateDir += "-unused"
	if output, exitStatus := r.run(exec.Command(r.program, "detach", "-c", r.write("elsewhere.yaml", elsewhere.yaml()))); exitStatus != 0 {
		r.t.Fatal(output)
	}
}

// setFirewall gives the node an input chain with the rules, after those that any host needs.
func (r allowRig) setFirewall(rules string) {
	r.t.Helper()
	r.shell(r.node, "nft -f "+r.write("firewall.nft", fmt.Appendf(nil, `flush ruleset
		table inet filter {
			chain input {
				type filter hook input priority filter
				ct state established,related accept; iif lo accept; meta l4proto ipv6-icmp accept
				%s
			}
		}
		`, rules)))
}

// visit is a connection or a UDP session to an entrance.
type visit struct {
	net.Conn
	entrance
}

func (v visit) ask(timeout time.Duration) error {
	if err := v.SetDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	if _, err := io.WriteString(v, v.request); err != nil {
		return err
	}
	answer := make([]byte, 4096)
	n, err := v.Read(answer)
	if err == nil && !strings.Contains(string(answer[:n]), v.reply) {
		return fmt.Errorf("the answer is %q", answer[:n])
	}
	return err
}

// tryVisit connects from an address of a host, and asks once.
func (r allowRig) tryVisit(host *lab.Host, from netip.Addr, e entrance, timeout time.Duration) (v visit, err error) {
	dialer, to := net.Dialer{Timeout: timeout, LocalAddr: &net.TCPAddr{IP: from.AsSlice()}}, vip
	if e.protocol == l4.UDP {
		dialer.LocalAddr = &net.UDPAddr{IP: from.AsSlice()}
	}
	if from.Is6() {
		to = twin(vip)
	}
	v.entrance = e
	if err := host.Do(func() (err error) {
		v.Conn, err = dialer.Dial(string(e.protocol), net.JoinHostPort(to, e.port))
		return err
	}); err != nil {
		return v, err
	}
	r.t.Cleanup(func() { v.Close() })
	return v, v.ask(timeout)
}

func bothFamilies(ip string) []netip.Addr {
	return []netip.Addr{netip.MustParseAddr(ip), netip.MustParseAddr(twin(ip))}
}

// expectAdmitted returns a visit to each entrance in each family.
func (r allowRig) expectAdmitted(host *lab.Host, ip string, entrances ...entrance) (visits []visit) {
	r.t.Helper()
	for _, e := range entrances {
		for _, from := range bothFamilies(ip) {
			v, err := r.tryVisit(host, from, e, replyTimeout)
			if err != nil {
				r.t.Fatalf("%s from %v: %v", e.name, from, err)
			}
			visits = append(visits, v)
		}
	}
	return visits
}

// expectShutOut expects silence from each entrance in each family. A client whose packets
// have reached the node's own stack before lbd judges them may be refused instead.
func (r allowRig) expectShutOut(host *lab.Host, ip string, entrances ...entrance) {
	r.t.Helper()
	proxied := host == r.node || r.config.mode.hook == l4.HookUserspace
	var attempts errgroup.Group
	for _, e := range entrances {
		for _, from := range bothFamilies(ip) {
			attempts.Go(func() error {
				_, err := r.tryVisit(host, from, e, 500*time.Millisecond)
				if proxied && (errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNREFUSED)) {
					return nil
				}
				if timeout, ok := errors.AsType[net.Error](err); !ok || !timeout.Timeout() {
					return errors.Join(fmt.Errorf("%s from %v met no silence", e.name, from), err)
				}
				return nil
			})
		}
	}
	check(r.t, attempts.Wait())
}

func (r allowRig) expectOpen(visits []visit, after string) {
	r.t.Helper()
	for _, v := range visits {
		if err := v.ask(replyTimeout); err != nil {
			r.t.Fatalf("after %s, %s from %v: %v", after, v.name, v.LocalAddr(), err)
		}
	}
}
