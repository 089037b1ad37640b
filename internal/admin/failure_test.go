package admin_test

import (
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
)

func TestTextWithFailures(t *testing.T) {
	ready := admin.Backend{State: "ready", EffectiveWeight: 1}
	status := statusOf(admin.Pool{Skew: 1, Backends: []admin.Backend{ready, ready, ready}})
	status.Failures = []admin.Failure{{
		Reason: admin.Unanswered, Service: "kube-api", Backends: []string{"cp-2"}, Active: true, Count: 14,
		Since: now.Add(-42 * time.Second), Last: now.Add(-time.Second), Cause: "SYNs go unanswered", Fix: "Check the firewall.",
	}, {
		Reason: admin.PortsExhausted, Service: "kube-api", Backends: []string{"cp-3"}, Active: true, Redispatched: true, Count: 3,
		Since: now.Add(-time.Second), Last: now, Cause: "all NAT ports are in use", Fix: "Widen node.natPorts.",
	}, {
		Reason: admin.Refused, Service: "kube-api", Backends: []string{"cp-1", "cp-3"}, Count: 2,
		Since: now.Add(-time.Minute), Last: now.Add(-time.Minute), Cause: "connections are refused", Fix: "Start the server.",
	}, {
		Reason: admin.TableFull, Count: 1, Since: now.Add(-time.Minute), Last: now.Add(-time.Minute), Cause: "the flow table is full", Fix: "Raise node.maxFlows.",
	}}
	expectText(t, status, `
FAILING  service kube-api to cp-2: SYNs go unanswered
  unanswered: 14 times, first 42s ago and last 1s ago
  Check the firewall.

WARNING  service kube-api to cp-3: all NAT ports are in use; other backends serve those clients
  ports_exhausted: 3 times, first 1s ago and last 0s ago
  Widen node.natPorts.

passed  service kube-api to cp-1, cp-3: connections are refused
  refused: 2 times, first 1m0s ago and last 1m0s ago
  Start the server.

passed  the flow table is full
  table_full: 1 time, first 1m0s ago and last 1m0s ago
  Raise node.maxFlows.

kube-api  10.0.0.100:6443  nat  least-conn  xdp on eth0  skew 1.00

BACKEND  ADDRESS         STATE  CONNS  SHARE           WHY
cp-1     10.0.0.11:6443  ready      0  ░░░░░░░░░░  0%
cp-2     10.0.0.12:6443  ready      0  ░░░░░░░░░░  0%  SYNs go unanswered
cp-3     10.0.0.13:6443  ready      0  ░░░░░░░░░░  0%  all NAT ports are in use
`)
}
