package reconcile_test

import (
	"errors"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// elsewhere is reserved for documentation, so no host has it.
var elsewhere = netip.MustParseAddrPort("203.0.113.77:9181")

func synced(cfg *config.Config, listen netip.AddrPort, key string) *config.Config {
	cfg.Node.Sync = &config.Sync{Listen: listen, Peers: []netip.AddrPort{elsewhere}, Key: []byte(key)}
	return cfg
}

func TestAReloadChangesSyncAndTheServicesOrNeither(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	expectError(t, err, "")
	defer busy.Close()
	path, free := &recorder{}, loopback(0)
	d := boot(t, path, t.TempDir(), synced(unprobed("p", 1), free, "first"))
	expect := func(key, backends string) {
		t.Helper()
		if path.expect(t, backends); string(path.synced.Key) != key {
			t.Fatalf("sync has the key %q, want %q", path.synced.Key, key)
		}
	}

	expectError(t, d.configure(synced(unprobed("p", 1, 2), busy.Addr().(*net.TCPAddr).AddrPort(), "second")), "node.sync.listen")
	expect("first", "1=100")
	path.fault = errors.New("no memory")
	expectError(t, d.configure(synced(unprobed("p", 1, 2), free, "second")), "no memory")
	expect("first", "1=100")
	path.fault = nil
	d.load(synced(unprobed("p", 1, 2), free, "second"))
	expect("second", "1=100 2=100")

	// The port may be taken between the rehearsal and the change.
	path.syncFault = errors.New("in use")
	d.load(synced(unprobed("p", 1, 2), free, "third"))
	if status, _ := d.Status(); status.Sync.Error != "in use" || status.Sync.Joined {
		t.Errorf("status has %+v", status.Sync)
	}
	path.syncFault = nil
	d.step()
	expect("third", "1=100 2=100")

	d.load(unprobed("p", 1, 2))
	if status, _ := d.Status(); path.synced != nil || status.Sync != nil {
		t.Errorf("without the key, sync has %+v and status %+v", path.synced, status.Sync)
	}
}

func TestAPeerOnlyBackendDrainsOnItsOwnClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, cfg := &recorder{}, unprobed("p", 1)
		cfg.Services = append(cfg.Services, model.Service{Name: "other", Listen: []netip.AddrPort{loopback(81)}, Pool: "p"})
		_, stop := start(t, path, cfg)
		time.Sleep(time.Minute)
		path.connect(0, 5)
		path.with(func() {
			path.peerOnly = []l4.BackendStats{
				{Service: "web", Address: loopback(2), Guest: true, Connections: 5, Copies: 5},
				{Service: "web", Address: loopback(3), Guest: true},
			}
		})
		time.Sleep(30 * time.Second)
		path.expect(t, "1=100 2=0", "1=100")

		stop()
		c, _ := start(t, path, cfg)
		time.Sleep(29 * time.Second)
		path.expect(t, "1=100 2=0", "1=100")
		status, _ := c.Status()
		if b := status.Pools[0].Backends[1]; !b.Removed || b.State != "draining" || b.Reason != "known only from a peer's flows" {
			t.Errorf("the backend is %+v", b)
		}
		path.with(func() { path.peerOnly = nil })
		time.Sleep(2 * time.Second)
		path.expect(t, "1=100 2=drain_timeout", "1=100")
		time.Sleep(3 * time.Second)
		path.expect(t, "1=100", "1=100")
	})
}

// A peer may hear of a new endpoint first, or get a new file first.
func TestAPeerOnlyBackendCanBecomeAMember(t *testing.T) {
	path := &recorder{peerOnly: []l4.BackendStats{
		{Service: "web", Address: loopback(2), Guest: true, Connections: 1},
		{Service: "web", Address: loopback(3), Guest: true, Connections: 1},
	}}
	d := boot(t, path, t.TempDir(), clustered(1))
	d.ReadTraffic()
	d.step()
	path.expect(t, "1=100") // they may well be members, so no drain clock starts
	d.list()
	path.expect(t, "1=100 2=0 3=0")
	d.list(pod("c", 3))
	path.expect(t, "1=100 3=100 2=0")
	d.load(clustered(1, 2))
	d.step()
	path.expect(t, "1=100 2=100 3=100")
}

func TestAStartAppliesNothingBeforeSyncIsInForce(t *testing.T) {
	path := &recorder{syncFault: errors.New("in use")}
	c := newNode(t, path, newProxy(t), t.TempDir())
	expectError(t, c.configure(synced(unprobed("p", 1), loopback(0), "key")), "in use")
	path.expect(t)
}
