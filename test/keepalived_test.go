package test

import (
	"strings"
	"syscall"
	"testing"
)

func TestTheGuideLeadsFromHAProxyToLBDAndBack(t *testing.T) {
	t.Parallel()
	inKernel := strings.NewReplacer("  hook: userspace\n", "", "0.0.0.0:", vip+":")
	for name, kernel := range map[string]bool{"userspace": false, "kernel": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t)
			move := func(n *pairNode) {
				config := guideBlock(t, "/etc/lbd")
				if kernel {
					config = inKernel.Replace(config)
					n.shell(guideBlock(t, "Hold the address"))
				}
				_ = n.haproxy.Stop(syscall.SIGTERM)
				n.startGuideLBD(config)
				n.stopKeepalived()
				n.startKeepalived(guideBlock(t, "in vrrp_script"))
			}
			expectServedBy := func(n *pairNode) {
				t.Helper()
				p.awaitHolder(n)
				p.visit(p.client)
				if n.metrics().sum("lbd_backend_connections") == 0 {
					t.Errorf("a client got through, and lbd on %s has no connection", n.node)
				}
			}

			move(p.standby)
			p.awaitHolder(p.active)
			p.active.stopKeepalived()
			expectServedBy(p.standby)
			move(p.active)
			expectServedBy(p.active)

			check(t, p.active.lbd.Stop(syscall.SIGTERM))
			p.active.mustRun("detach")
			p.active.startHAProxy()
			p.awaitHolder(p.active)
		})
	}
}
