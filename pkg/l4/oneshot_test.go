package l4_test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

func TestOneShotQueriesGiveUpTheirPorts(t *testing.T) {
	const ports, sessions, rest = 100, 20, 2 * time.Second
	each(t, kernelHooks, func(t *testing.T, hook l4.Hook) {
		r := newRig(t, l4.Options{Hook: hook, NATPorts: []l4.PortRange{{First: 2000, Last: 2000 + ports - 1}}})
		r.holdVIPs(t)
		s := service(l4.NAT, r.one)
		r.applyWithUDP(t, s)
		vip := s.Listen[0]

		var idle []*conn
		for range sessions {
			idle = append(idle, r.client.reach(t, "one", l4.UDP, vip))
		}
		// When the latest query that the backend saw from each port was sent.
		askedAt := map[string]time.Time{}
		for answered := 0; answered < 3*(ports-sessions); {
			asking := time.Now()
			c, err := r.client.tryDial(l4.UDP, vip, patience)
			if errors.Is(err, syscall.ECONNREFUSED) { // every port is in use or at rest
				time.Sleep(rest / 20)
				continue
			}
			must(t, err)
			defer c.Close() // so that no later query comes from its port
			if since := time.Since(askedAt[c.peer]); since < rest*9/10 {
				t.Fatalf("%s went to another client after %v", c.peer, since)
			}
			askedAt[c.peer] = asking
			answered++
		}

		expectEqual(t, "the ports that the queries used", len(askedAt), ports-sessions)
		for _, c := range idle {
			before := c.peer
			must(t, c.awaitGreeting(patience))
			expectEqual(t, fmt.Sprint("the backend's view of ", c.from()), c.peer, before)
		}
	})
}
