package reconcile_test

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
		const maxServers = 16
		dir := t.TempDir()
		d := boot(t, &recorder{}, dir, clustered(1))
		servers := func() (all []string) {
			current := d.snapshot("p").Backends
			for _, b := range current {
				all = append(all, fmt.Sprint(b.Address.Port(), " ", b.State))
			}
			for _, address := range d.cache.FormerServers(current) {
				all = append(all, fmt.Sprint(address.Port(), " former"))
			}
			return all
		}
		for port := range uint16(maxServers + 4) {
			d.list(pod("a", 2), pod("b", 100+port))
			d.pass(5 * time.Second)
			servers()
		}
		d.list()
		d.cache.Save()

		d = boot(t, &recorder{}, dir, clustered(1))
		d.step()
		got := servers()
		if want := "1 ready, 2 former, 105 former"; len(got) != 1+maxServers || strings.Join(got[:3], ", ") != want {
			t.Errorf("the servers are %q, want %d that begin with %q", got, 1+maxServers, want)
		}
	})
}

func TestLeasesForNobodyAreReported(t *testing.T) {
	d := boot(t, &recorder{}, t.TempDir(), clustered(1, 2))
	until := time.Now().Add(time.Hour)
	d.cache.SetDrains("n", []kube.Drain{{Lease: "x", Pool: "p", Backend: "b1", Until: until}, {Lease: "other", Pool: "q", Backend: "b9", Until: until}})
	d.heartbeats = []pool.Lease{{Name: "l", Hostname: "cp-1"}, {Name: "m", Holder: "b2"}}
	if d.step(); d.clusterProblems() != "" {
		t.Errorf("all is well, and it says %q", d.clusterProblems())
	}

	d.cache.SetDrains("n", []kube.Drain{{Lease: "x", Pool: "p", Backend: "b-1", Until: until}})
	d.heartbeats = d.heartbeats[:1]
	d.step()
	for _, want := range []string{`the drain Lease n/x is for "b-1"`, `name each after its own, such as "cp-1"`} {
		if got := d.clusterProblems(); !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
