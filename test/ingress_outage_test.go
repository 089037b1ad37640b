package test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/objects"
)

func (g *ingressRig) serveWithoutTheAPI() {
	const plain, secure = "http://plain.test", "https://secure.test"
	g.addServices("stable", "canary", "first")
	g.putPair("plain.test", "stable", "canary", objects.Annotations{"canary-by-header": "X-Try"})
	g.put(secureIngress("secure.test", "first", nil), objects.Ingress("login", objects.Annotations{"auth-type": "basic"},
		objects.Path{Host: "plain.test", Type: objects.Prefix, Path: "/private", To: "stable"}))
	certificate := g.renew("secure.test")
	g.sync()
	eventually.Succeeds(g.t, patience, func() error { return g.presents("secure.test", certificate) })
	expectRoutes := func(after string) {
		g.t.Helper()
		g.web.CloseIdleConnections()
		defer g.web.CloseIdleConnections()
		if err := errors.Join(
			g.goesTo(plain, "stable"), g.goesTo(plain, "canary", "X-Try: always"), g.goesTo(plain+"/private", "503"),
			g.goesTo(secure, "first"), g.goesTo("http://secure.test", "308"), g.presents("secure.test", certificate),
		); err != nil {
			g.t.Errorf("after %s: %v", after, err)
		}
	}

	server := g.cluster.servers[0]
	var next *successor
	g.amidLoad(func() {
		server.Kill()
		eventually.Succeeds(g.t, patience, func() error {
			if g.status().Kubernetes.Connected {
				return errors.New("lbd has not noticed that the API is gone")
			}
			return nil
		})
		expectRoutes("the API stopped")
		g.reload()
		expectRoutes("a reload")
		next = (&upgradeRig{rig: g.rig, log: g.log}).handOver()
		expectRoutes("a handover")
	}, plain, secure)
	check(g.t, g.lbd.Wait())

	check(g.t, next.Signal(syscall.SIGTERM))
	eventually.Succeeds(g.t, patience, next.hasExited)
	stored, err := os.Stat(filepath.Join(g.config.stateDir, "ingresses.json"))
	check(g.t, err)
	if stored.Mode() != 0o600 {
		g.t.Errorf("the file with the Secrets' keys has the mode %v", stored.Mode())
	}
	g.launch()
	expectRoutes("a restart")

	_ = g.lbd.Stop(os.Kill) // it reports the signal
	g.mustRun("detach")
	g.launch()
	expectRoutes("a restart with nothing but stateDir")

	g.amidLoad(func() {
		server.start()
		g.cluster.awaitServing()
		g.sync()
		expectRoutes("the API came back")
	}, plain, secure)
	g.delete("login")
	g.await(plain+"/private", "stable")
}

func (g *ingressRig) startWithNothingStored() {
	const url = "http://unknown.test"
	g.addServices("first")
	g.put(objects.Ingress("web", nil, objects.Whole("unknown.test", "first")))
	g.sync()
	server := g.cluster.servers[0]
	server.Kill()
	restart := func() {
		check(g.t, g.lbd.Stop(syscall.SIGTERM))
		g.web.CloseIdleConnections()
		check(g.t, os.RemoveAll(filepath.Join(g.config.stateDir, "ingresses.json")))
		g.spawn()
	}

	restart()
	g.awaitReady()
	g.expect("http://"+fileHost+filePath, "file")
	g.expect503(url, "has not listed the Ingresses")

	g.config.body = fmt.Sprintf("services: [{name: http, listen: %q, l7: {ingress: {class: %s}}}]\n", net.JoinHostPort(vip, webPort), objects.Class)
	restart()
	eventually.Succeeds(g.t, patience, func() error {
		if _, err := g.get("/readyz"); err == nil || !strings.Contains(err.Error(), "has not listed the Ingresses") {
			return errors.Join(errors.New("/readyz does not name the lack of Ingresses"), err)
		}
		return nil
	})
	g.expect503(url, "has not listed the Ingresses")
	g.doctor().expect(diagnosedProblem, "ingresses", "has not listed the Ingresses")

	server.start()
	g.cluster.awaitServing()
	g.awaitReady()
	g.expect(url, "first")
	g.expect("http://other.test", "404")
}
