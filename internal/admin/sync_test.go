package admin_test

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/admin"
)

func statusWithSync() admin.Status {
	status := statusOf(admin.Pool{Skew: 1, Backends: []admin.Backend{
		{State: "ready", EffectiveWeight: 1, Traffic: admin.Traffic{Connections: 12, Copies: 9, Share: 1}},
	}})
	status.NotReady = "awaiting the peers' flows"
	status.Services[0].VIP = "external"
	status.Services[0].VIPs = []admin.VIP{{Address: netip.MustParseAddr("10.0.0.100"), Held: true}, {Address: netip.MustParseAddr("10.0.0.101")}}
	status.Sync = &admin.Sync{
		Copies: 9, Skipped: map[string]uint64{"table_full": 2, "nat_port": 0}, Rejected: map[string]uint64{"key": 0},
		Peers: []admin.Peer{
			{Address: netip.MustParseAddrPort("10.0.0.3:9181"), Connected: true, Complete: true, LagSeconds: 0.0421},
			{Address: netip.MustParseAddrPort("10.0.0.4:9181"), Connected: true, LagSeconds: 1.5},
			{Address: netip.MustParseAddrPort("10.0.0.5:9181"), LagSeconds: 75.2, Error: "connection refused"},
		},
	}
	return status
}

func TestTextWithSync(t *testing.T) {
	expectText(t, statusWithSync(), `
This node is not ready: awaiting the peers' flows

sync  joining  9 flows copied from peers
Records skipped since the start: table_full 2

PEER           STATE      LAG  WHY
10.0.0.3:9181  in sync   42ms
10.0.0.4:9181  copying   1.5s
10.0.0.5:9181  away     1m15s  connection refused

kube-api  10.0.0.100:6443  nat  least-conn  xdp on eth0  skew 1.00
vip external: this node holds 10.0.0.100 but does not hold 10.0.0.101

BACKEND  ADDRESS         STATE  CONNS  COPIES  SHARE            WHY
cp-1     10.0.0.11:6443  ready     12       9  ██████████ 100%
`)
}

func TestACopyIsMarked(t *testing.T) {
	flow := flowNumber(0)
	flow.Copy = true
	for want, json := range map[string]bool{"l4    copy": false, `"copy":true`: true} {
		var out strings.Builder
		err := admin.Printer{Out: &out, JSON: json}.Flows(func(yield func(admin.Flow, error) bool) { yield(flow, nil) })
		if err != nil || !strings.Contains(out.String(), want) {
			t.Errorf("got %v, and no %q in:\n%s", err, want, &out)
		}
	}
}

// syncedNode grants every drain request.
type syncedNode struct{ admin.Daemon }

func (syncedNode) Status() (admin.Status, error)                   { return statusWithSync(), nil }
func (syncedNode) Drain(context.Context, admin.DrainRequest) error { return nil }

func TestADrainSaysOnWhichNodesItHolds(t *testing.T) {
	dir := t.TempDir()
	defer serve(t, dir, syncedNode{}).Release()
	client := admin.NewClient(dir)
	for want, cluster := range map[string]bool{"Only this node drains apiservers/cp-1.": false, "Every node drains": true} {
		var out strings.Builder
		err := admin.Printer{Out: &out}.Drain(t.Context(), client, admin.DrainRequest{Pool: "apiservers", Backend: "cp-1", Cluster: cluster}, false)
		if err != nil || !strings.HasPrefix(out.String(), want) || !strings.Contains(out.String(), "12 connections (9 on other nodes) left") {
			t.Errorf("got %v, and:\n%s", err, &out)
		}
	}
}
