package test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/lbd/lbd/internal/lab"
)

const migrationGuide = "../docs/from-haproxy.md"

// guideBlock returns the guide's code block that begins with a comment.
func guideBlock(t *testing.T, comment string) string {
	t.Helper()
	page, err := os.ReadFile(migrationGuide)
	check(t, err)
	for _, block := range regexp.MustCompile("(?s)```\\w*\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		if strings.HasPrefix(block[1], "# "+comment) {
			return block[1]
		}
	}
	t.Fatalf("%s has no block that begins with %q", migrationGuide, comment)
	return ""
}

// pair is where the guide starts: two nodes with HAProxy and keepalived, in front
// of three TLS servers.
type pair struct {
	*rig
	active, standby *pairNode
	tls             *tls.Config
}

type pairNode struct {
	*rig
	ip, priority, caFile string
	haproxy, keepalived  *lab.Process
}

func newPair(t *testing.T) *pair {
	t.Helper()
	r := newRig(t, usualMode)
	chain, key, err := cert.GenerateSelfSignedCertKey("kubernetes", nil, nil)
	check(t, err)
	serving, err := tls.X509KeyPair(chain, key)
	check(t, err)
	for range 3 {
		host, _ := r.addServer("cp-")
		listener, err := host.Listen("tcp4", ":6443")
		check(t, err)
		server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			peer, _, _ := net.SplitHostPort(r.RemoteAddr)
			w.Header().Set(clientHeader, peer)
		})}
		go func() {
			_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{serving}}))
		}()
		t.Cleanup(func() { server.Close() })
	}
	caFile := r.write("ca.crt", chain)
	p := &pair{
		rig: r, tls: &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "kubernetes"},
		active:  &pairNode{rig: r, ip: nodeIP, priority: "101", caFile: caFile},
		standby: &pairNode{rig: r.addSecondNode(), ip: secondNodeIP, priority: "100", caFile: caFile},
	}
	p.tls.RootCAs.AppendCertsFromPEM(chain)
	for _, n := range []*pairNode{p.active, p.standby} {
		n.startHAProxy()
		n.startKeepalived("")
	}
	p.awaitHolder(p.active)
	return p
}

func (n *pairNode) startHAProxy() {
	n.t.Helper()
	file := n.write("haproxy.cfg", []byte(guideBlock(n.t, "/etc/haproxy")))
	n.haproxy = n.start(n.node, installed(n.t, "haproxy", "-db", "-f", file))
	n.endBeforeItsFolder(n.haproxy)
}

// startKeepalived takes a line in place of the guide's first script, or "".
func (n *pairNode) startKeepalived(script string) {
	n.t.Helper()
	conf := strings.ReplaceAll(guideBlock(n.t, "/etc/keepalived"), "priority 101", "priority "+n.priority)
	if script != "" {
		conf = regexp.MustCompile(`script ".*"`).ReplaceAllLiteralString(conf, script)
	}
	n.keepalived = n.start(n.node, installed(n.t, "keepalived", "--dont-fork", "--log-console", "--no-syslog", "--vrrp",
		"--use-file", n.write("keepalived.conf", []byte(conf)),
		"--pid", filepath.Join(n.dir, "keepalived.pid"), "--vrrp_pid", filepath.Join(n.dir, "vrrp.pid")))
	n.endBeforeItsFolder(n.keepalived)
}

// stopKeepalived removes the process id files, which would keep the next one from starting.
func (n *pairNode) stopKeepalived() {
	_ = n.keepalived.Stop(syscall.SIGTERM) // It may have been stopped before.
	for _, name := range []string{"keepalived.pid", "vrrp.pid"} {
		_ = os.Remove(filepath.Join(n.dir, name))
	}
}

// endBeforeItsFolder uses SIGTERM, so that keepalived takes its child along.
func (n *pairNode) endBeforeItsFolder(process *lab.Process) {
	n.t.Cleanup(func() { _ = process.Stop(syscall.SIGTERM) })
}

func (n *pairNode) shell(script string) string {
	n.t.Helper()
	output, exitStatus := n.run(installed(n.t, "sh", "-ec", script))
	if exitStatus != 0 {
		n.t.Fatalf("%s: exit status %d:\n%s", script, exitStatus, output)
	}
	return output
}

// saveGuideConfig changes only where the config's files are, and how long lbd takes to stop.
func (n *pairNode) saveGuideConfig(config string) {
	n.t.Helper()
	config = strings.ReplaceAll(config, "/etc/kubernetes/pki/ca.crt", n.caFile)
	dirs := fmt.Sprintf("\nnode:\n  stateDir: %s\n  pinDir: %s\n  shutdownTimeout: 1s\n", n.config.stateDir, n.config.pinDir)
	n.write(configName, []byte(strings.Replace(config, "\nnode:\n", dirs, 1)))
}

func (n *pairNode) startGuideLBD(config string) {
	n.t.Helper()
	n.saveGuideConfig(config)
	n.lbd = n.start(n.node, n.command("run"))
	eventually(n.t, func() error {
		_, err := n.get("/readyz")
		return err
	})
	n.awaitState(ready, "cp-1", "cp-2", "cp-3")
}

func (n *pairNode) holdsTheAddress() bool {
	n.t.Helper()
	return n.shell("ip -brief address show dev eth0 to "+vip) != ""
}

// awaitHolder returns once n alone has the address, and a client gets through.
func (p *pair) awaitHolder(n *pairNode) {
	p.t.Helper()
	eventually(p.t, func() error {
		active, standby := p.active.holdsTheAddress(), p.standby.holdsTheAddress()
		if active != (n == p.active) || standby != (n == p.standby) {
			time.Sleep(200 * time.Millisecond) // Each look starts four programs.
			return fmt.Errorf("the first node has the address: %v; the second: %v; want it on %s", active, standby, n.node)
		}
		c, err := p.tryVisit(p.client)
		if err != nil {
			return err
		}
		defer c.Close()
		if c.seenAs != n.ip {
			return fmt.Errorf("the client came through %s, want %s", c.seenAs, n.ip)
		}
		return nil
	})
}

// visitor is one connection through the address.
type visitor struct {
	*http.ClientConn
	// seenAs is the address that the server saw.
	seenAs string
}

func (p *pair) tryVisit(from *lab.Host) (*visitor, error) {
	ctx, cancel := context.WithTimeout(p.t.Context(), replyTimeout)
	defer cancel()
	transport := &http.Transport{DialContext: from.Dial, TLSClientConfig: p.tls.Clone()}
	conn, err := transport.NewClientConn(ctx, "https", net.JoinHostPort(vip, "6443"))
	if err != nil {
		return nil, err
	}
	p.t.Cleanup(func() { conn.Close() })
	v := &visitor{ClientConn: conn}
	return v, v.ask(replyTimeout)
}

func (p *pair) visit(from *lab.Host) *visitor {
	p.t.Helper()
	v, err := p.tryVisit(from)
	check(p.t, err)
	return v
}

func (v *visitor) ask(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+vip, nil)
	if err != nil {
		return err
	}
	response, err := v.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	v.seenAs = response.Header.Get(clientHeader)
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
