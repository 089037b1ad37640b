package daemon

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/pool"
)

func TestServersThatUnlistedThemselvesAreStillAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		d := boot(t, &recorder{}, dir, clustered(1))
		servers := func() (all []string) {
			for _, b := range d.servers("p") {
				all = append(all, fmt.Sprint(b.Address.Port(), " ", b.State))
			}
			return all
		}
		for port := range uint16(maxServers + 4) {
			d.list(pod("a", 2), pod("b", 100+port))
			d.pass(5 * time.Second)
			servers()
		}
		d.list()
		d.saveMemory()

		d = boot(t, &recorder{}, dir, clustered(1))
		d.step()
		got := servers()
		if want := "1 ready, 2 down, 105 down"; len(got) != 1+maxServers || strings.Join(got[:3], ", ") != want {
			t.Errorf("the servers are %q, want %d that begin with %q", got, 1+maxServers, want)
		}
	})
}

func TestLeasesForNobodyAreReported(t *testing.T) {
	d := boot(t, &recorder{}, t.TempDir(), clustered(1, 2))
	g, until := d.group("p"), time.Now().Add(time.Hour)
	d.memory.setDrains("n", []kube.Drain{{Lease: "x", Pool: "p", Backend: "b1", Until: until}, {Lease: "other", Pool: "q", Backend: "b9", Until: until}})
	g.leases = []pool.Lease{{Name: "l", Hostname: "cp-1"}, {Name: "m", Holder: "b2"}}
	if d.step(); g.strayLeases() != "" {
		t.Errorf("all is well, and it says %q", g.strayLeases())
	}

	d.memory.setDrains("n", []kube.Drain{{Lease: "x", Pool: "p", Backend: "b-1", Until: until}})
	g.leases = g.leases[:1]
	d.step()
	for _, want := range []string{`the drain Lease n/x is for "b-1"`, `name each after its own, such as "cp-1"`} {
		if got := g.strayLeases(); !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
