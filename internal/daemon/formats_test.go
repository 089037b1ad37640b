package daemon

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
)

// The texts in this file are what released versions wrote, and must never change.

func stateDirWith(t *testing.T, name, text string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestPinRecordOfVersion1(t *testing.T) {
	dir := stateDirWith(t, "pindir.json", `{"version":1,"pinDir":"/sys/fs/bpf/lbd"}`)
	if got, err := pinRecordIn(dir).read(); got != "/sys/fs/bpf/lbd" || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestPinRecordOfTheFirstReleaseProvesThatTheNodeServed(t *testing.T) {
	for text, want := range map[string]bool{
		`{"version":1,"pinDir":"/sys/fs/bpf/lbd"}`:                    true,
		`{"version":1,"pinDir":"/sys/fs/bpf/lbd","listsServed":true}`: false,
	} {
		if got := loadServed(config.Dirs{StateDir: stateDirWith(t, "pindir.json", text)}).mayHaveServed(onPort(80)); got != want {
			t.Errorf("with %s, served is %t", text, got)
		}
	}
}

func TestServedRecordOfVersion1(t *testing.T) {
	dir := stateDirWith(t, "served.json", `{"version":1,"listeners":[
		{"protocol":"tcp","address":"10.0.0.100:6443"},{"protocol":"udp","address":"[fd00::100]:53"}]}`)
	want := servedContent{Version: 1, Listeners: []listener{onPort(6443), {l4.UDP, netip.MustParseAddrPort("[fd00::100]:53")}}}
	if got := loadServed(config.Dirs{StateDir: dir}); got.unread != nil || !reflect.DeepEqual(got.servedContent, want) {
		t.Errorf("read %+v, %v", got.servedContent, got.unread)
	}
	dir = stateDirWith(t, "served.json", `{"version":1,"listeners":null,"unlisted":true}`)
	if got := loadServed(config.Dirs{StateDir: dir}); got.unread != nil || !got.Unlisted {
		t.Errorf("read %+v, %v", got.servedContent, got.unread)
	}
}

func TestDrainRequestsOfVersion1(t *testing.T) {
	dir := stateDirWith(t, "drains.json", `{"version":1,"requests":[
		{"pool":"api","backend":"cp-1","address":"10.0.0.11:6443"},{"pool":"web","backend":"pod-1"}]}`)
	want := []request{{Pool: "api", Backend: "cp-1", Address: netip.MustParseAddrPort("10.0.0.11:6443")}, {Pool: "web", Backend: "pod-1"}}
	var local localRequests
	if err := local.load(dir); err != nil || !reflect.DeepEqual(local.list, want) {
		t.Errorf("read %+v, %v\nwant %+v", local.list, err, want)
	}
}

func TestMemoryOfVersion1(t *testing.T) {
	dir := stateDirWith(t, "kubernetes.json", `{"version":1,
		"drains":{"kube-system":[{"lease":"drain-cp-1","pool":"api","backend":"cp-1","until":"2026-01-02T03:04:05Z"}]},
		"services":[{"namespace":"default","name":"kubernetes","port":"https","endpoints":[
			{"name":"cp-1","address":"10.0.0.11:6443","listing":"serving","tcp":true,"udp":true}]}],
		"servers":["10.0.0.11:6443"]}`)
	m := newMemory()
	if err := m.load(dir); err != nil {
		t.Fatal(err)
	}
	address := netip.MustParseAddrPort("10.0.0.11:6443")
	drains := map[string][]kube.Drain{
		"kube-system": {{Lease: "drain-cp-1", Pool: "api", Backend: "cp-1", Until: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}},
	}
	endpoints := map[model.Endpoints][]model.Endpoint{
		{Namespace: "default", Service: "kubernetes", Port: "https"}: {{Name: "cp-1", Address: address, Listing: pool.ListedServing, TCP: true, UDP: true}},
	}
	if !reflect.DeepEqual(m.drains, drains) || !reflect.DeepEqual(m.endpoints, endpoints) || !reflect.DeepEqual(m.servers, []netip.AddrPort{address}) {
		t.Errorf("read drains %+v, endpoints %+v and servers %v", m.drains, m.endpoints, m.servers)
	}
}
