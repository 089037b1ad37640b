package ingress

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/objects"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestIngressRoutesOutliveAnAPIOutage(t *testing.T) {
	rig.Parallel(t)
	g := newIngressRigWithOwnAPI(t)
	const plain, secure = "http://plain.test", "https://secure.test"
	g.addServices("stable", "canary", "first")
	g.putPair("plain.test", "stable", "canary", objects.Annotations{"canary-by-header": "X-Try"})
	g.put(secureIngress("secure.test", "first", nil), objects.Ingress("login", objects.Annotations{"auth-type": "basic"},
		objects.Path{Host: "plain.test", Type: objects.Prefix, Path: "/private", To: "stable"}))
	certificate := g.renew("secure.test")
	g.sync()
	eventually.Succeeds(t, rig.Patience, func() error { return g.presents("secure.test", certificate) })
	expectRoutes := func(after string) {
		t.Helper()
		g.web.CloseIdleConnections()
		defer g.web.CloseIdleConnections()
		if err := errors.Join(
			g.goesTo(plain, "stable"), g.goesTo(plain, "canary", "X-Try: always"), g.goesTo(plain+"/private", "503"),
			g.goesTo(secure, "first"), g.goesTo("http://secure.test", "308"), g.presents("secure.test", certificate),
		); err != nil {
			t.Errorf("after %s: %v", after, err)
		}
	}

	var next *rig.Successor
	g.underLoad(func() {
		g.server.Kill()
		eventually.Succeeds(t, rig.Patience, func() error {
			if g.Status().Kubernetes.Connected {
				return errors.New("lbd has not noticed that the API is gone")
			}
			return nil
		})
		expectRoutes("the API stopped")
		g.Reload()
		expectRoutes("a reload")
		next = (&rig.UpgradeRig{Rig: g.Rig, Log: g.log}).HandOver()
		expectRoutes("a handover")
	}, plain, secure)
	rig.Check(t, g.LBD.Wait())

	rig.Check(t, next.Signal(syscall.SIGTERM))
	eventually.Succeeds(t, rig.Patience, next.HasExited)
	stored, err := os.Stat(filepath.Join(g.Config.StateDir, "ingresses.json"))
	rig.Check(t, err)
	if stored.Mode() != 0o600 {
		t.Errorf("the file with the Secrets' keys has the mode %v", stored.Mode())
	}
	g.launch()
	expectRoutes("a restart")

	_ = g.LBD.Stop(os.Kill) // it reports the signal
	g.MustRun("detach")
	g.launch()
	expectRoutes("a restart with nothing but stateDir")

	g.underLoad(func() {
		rig.Check(t, g.startServer())
		g.sync()
		expectRoutes("the API came back")
	}, plain, secure)
	g.delete("login")
	g.await(plain+"/private", "stable")
}

func TestIngressAStartWithNoAPIAndNothingStored(t *testing.T) {
	rig.Parallel(t)
	g := newIngressRigWithOwnAPI(t)
	const url = "http://unknown.test"
	g.addServices("first")
	g.put(objects.Ingress("web", nil, objects.Whole("unknown.test", "first")))
	g.sync()
	g.server.Kill()
	restart := func() {
		rig.Check(t, g.LBD.Stop(syscall.SIGTERM))
		g.web.CloseIdleConnections()
		rig.Check(t, os.RemoveAll(filepath.Join(g.Config.StateDir, "ingresses.json")))
		g.spawn()
	}

	restart()
	g.AwaitReady()
	g.expect("http://"+fileHost+filePath, "file")
	g.expect503(url, "has not listed the Ingresses")

	g.Config.Body = fmt.Sprintf("services: [{name: http, listen: %q, l7: {ingress: {class: %s}}}]\n", net.JoinHostPort(rig.VIP, rig.WebPort), g.class)
	restart()
	eventually.Succeeds(t, rig.Patience, func() error {
		if _, err := g.Get("/readyz"); err == nil || !strings.Contains(err.Error(), "has not listed the Ingresses") {
			return errors.Join(errors.New("/readyz does not name the lack of Ingresses"), err)
		}
		return nil
	})
	g.expect503(url, "has not listed the Ingresses")
	g.Doctor().Expect(rig.LevelFail, "ingresses", "has not listed the Ingresses")

	rig.Check(t, g.startServer())
	g.AwaitReady()
	g.expect(url, "first")
	g.expect("http://other.test", "404")
}
