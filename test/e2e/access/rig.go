package access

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
	"github.com/lbd/lbd/test/internal/rig"
)

// The client's two IPv4 addresses. It also has the [rig.IPv6Of] of each.
const (
	allowedIP = "10.1.0.2"
	deniedIP  = "10.1.0.9"
)

// service is a service of an [allowRig]. It listens on the VIP in both families.
type service struct {
	name     string
	protocol l4.Protocol
	port     string
	keys     string
	// The backend's answer to request contains reply.
	request, reply string
}

var (
	tcpService  = service{"tcp", l4.TCP, rig.EchoPort, "pool: echo", "hello\n", "b1 hello"}
	udpService  = service{"udp", l4.UDP, rig.EchoPort, "pool: echo", "hello\n", "b1 sees"}
	webService  = service{"web", l4.TCP, rig.WebPort, "pool: web, l7: {}", "GET / HTTP/1.1\r\nHost: web\r\n\r\n", "200 OK"}
	allServices = []service{tcpService, udpService, webService}
)

// allowRig is one node with one backend, and a client with one allowed and one denied address.
type allowRig struct{ *rig.SiteNode }

// newAllowRig builds the site, and does not start lbd.
func newAllowRig(t *testing.T, hook l4.Hook) allowRig {
	t.Helper()
	rig.Installed(t, "nft")
	s := rig.NewSite(t, rig.VRRP{}, rig.Mode{Forward: l4.NAT, Hook: hook, Balance: l4.Maglev}, 1, 1)
	s.PrepareBackend(s.Backends[0], l4.NAT, rig.VIP)
	s.Client.AddAddress("eth0", deniedIP+"/24")
	s.Client.AddAddress("eth0", rig.IPv6Of(deniedIP)+"/64")
	rig.Check(t, s.Lab.Err())
	r := allowRig{s.Nodes[0]}
	r.Install(rig.Binary())
	return r
}

// only returns the value of allow that admits the hosts in both families.
func only(ips ...string) string {
	var both []string
	for _, ip := range ips {
		both = append(both, ip, rig.IPv6Of(ip))
	}
	return `["` + strings.Join(both, `", "`) + `"]`
}

// configure saves a config with the services. They have no allow if it is empty.
func (r allowRig) configure(allow string, served ...service) {
	var services strings.Builder
	for _, e := range served {
		if allow != "" {
			e.keys += ", allow: " + allow
		}
		fmt.Fprintf(&services, "  - {name: %s, protocol: %s, listen: [%q, %q], %s}\n",
			e.name, e.protocol, net.JoinHostPort(rig.VIP, e.port), net.JoinHostPort(rig.IPv6Of(rig.VIP), e.port), e.keys)
	}
	web := rig.Config{Port: rig.WebPort, Pool: r.Config.Pool}
	r.Config.Body = "services:\n" + services.String() + "pools:\n" + r.Config.PoolYAML("echo", r.Config.Members) + web.PoolYAML("web", r.Config.Members[:1])
	r.SaveConfig()
}

func (r allowRig) startUp() {
	r.T.Helper()
	r.Launch()
	r.AwaitReady()
}

func (r allowRig) stop() {
	r.T.Helper()
	rig.Check(r.T, r.LBD.Stop(syscall.SIGTERM))
}

// loseKernelState does to a stopped lbd what a reboot does. It leaves stateDir alone.
func (r allowRig) loseKernelState() {
	r.T.Helper()
	elsewhere := r.Config
	elsewhere.StateDir += "-unused"
	if output, exitStatus := r.Run(exec.Command(r.Program, "detach", "-c", r.Write("elsewhere.yaml", elsewhere.YAML()))); exitStatus != 0 {
		r.T.Fatal(output)
	}
}

// setFirewall gives the node an input chain with the rules, after those that any host needs.
func (r allowRig) setFirewall(rules string) {
	r.T.Helper()
	r.Shell(r.Node, "nft -f "+r.Write("firewall.nft", fmt.Appendf(nil, `flush ruleset
		table inet filter {
			chain input {
				type filter hook input priority filter
				ct state established,related accept; iif lo accept; meta l4proto ipv6-icmp accept
				%s
			}
		}
		`, rules)))
}

// session is a TCP connection or a UDP session to a service.
type session struct {
	net.Conn
	service
}

func (v session) ask(timeout time.Duration) error {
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

// tryConnect connects from an address of a host, and asks once.
func (r allowRig) tryConnect(host *lab.Host, from netip.Addr, e service, timeout time.Duration) (v session, err error) {
	dialer, to := net.Dialer{Timeout: timeout, LocalAddr: &net.TCPAddr{IP: from.AsSlice()}}, rig.VIP
	if e.protocol == l4.UDP {
		dialer.LocalAddr = &net.UDPAddr{IP: from.AsSlice()}
	}
	if from.Is6() {
		to = rig.IPv6Of(rig.VIP)
	}
	v.service = e
	if err := host.Do(func() (err error) {
		v.Conn, err = dialer.Dial(string(e.protocol), net.JoinHostPort(to, e.port))
		return err
	}); err != nil {
		return v, err
	}
	r.T.Cleanup(func() { v.Close() })
	return v, v.ask(timeout)
}

func bothFamilies(ip string) []netip.Addr {
	return []netip.Addr{netip.MustParseAddr(ip), netip.MustParseAddr(rig.IPv6Of(ip))}
}

// expectAdmitted connects to each service in each family, and returns the open sessions.
func (r allowRig) expectAdmitted(host *lab.Host, ip string, served ...service) (sessions []session) {
	r.T.Helper()
	for _, e := range served {
		for _, from := range bothFamilies(ip) {
			v, err := r.tryConnect(host, from, e, rig.ReplyTimeout)
			if err != nil {
				r.T.Fatalf("%s from %v: %v", e.name, from, err)
			}
			sessions = append(sessions, v)
		}
	}
	return sessions
}

// expectShutOut checks that no service answers, in either family. Where lbd proxies, the node's own stack
// has seen the packets first, so a refusal counts too.
func (r allowRig) expectShutOut(host *lab.Host, ip string, served ...service) {
	r.T.Helper()
	proxied := host == r.Node || r.Config.Mode.Hook == l4.HookUserspace
	var attempts errgroup.Group
	for _, e := range served {
		for _, from := range bothFamilies(ip) {
			attempts.Go(func() error {
				_, err := r.tryConnect(host, from, e, 500*time.Millisecond)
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
	rig.Check(r.T, attempts.Wait())
}

func (r allowRig) expectOpen(sessions []session, after string) {
	r.T.Helper()
	for _, v := range sessions {
		if err := v.ask(rig.ReplyTimeout); err != nil {
			r.T.Fatalf("after %s, %s from %v: %v", after, v.name, v.LocalAddr(), err)
		}
	}
}
