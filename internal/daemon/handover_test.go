package daemon

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l7"
)

func TestTheNamesOfTheFilesAreAsReleased(t *testing.T) {
	if got := [...]string{stateDirFile, adminFile, metricsFile}; got != [...]string{"stateDir", "admin", "metrics"} {
		t.Errorf("the names are %q; changing one takes a new handover.Version", got)
	}
}

func TestASuccessorKnowsDiscoveredBackendsThatNothingPins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// No service holds the pool p at L4, as with a canary's.
		cfg := func() *config.Config {
			cfg := unprobed("q", 9)
			cfg.Pools = append(cfg.Pools, clustered().Pools...)
			cfg.Pools[1].SlowStart = time.Minute
			return cfg
		}
		stateDir := t.TempDir()
		old := boot(t, &recorder{}, stateDir, cfg())
		old.list(pod("a", 1), pod("b", 2))
		old.pass(2 * time.Minute)
		old.lendMemory()

		proxy := l7.New(l7.Options{})
		defer proxy.Close()
		next := &daemon{controller: newController(tiers{&recorder{}, proxy}, discard)}
		next.bequest = bequest{old.bequeath()}
		if err := next.restore(stateDir); err != nil {
			t.Fatal(err)
		}
		mustConfigure(t, next.controller, cfg())
		next.step()
		next.expectNames(t, "a b")
		for _, b := range next.snapshot("p").Backends {
			if b.EffectiveWeight != pool.WeightScale {
				t.Errorf("%s has weight %d, as if its slow start had begun again", b.Name, b.EffectiveWeight)
			}
		}
	})
}

func TestLentMemoryIsSavedOnlyOnceReclaimed(t *testing.T) {
	stateDir := t.TempDir()
	d := boot(t, &recorder{}, stateDir, clustered())
	saved := func() string {
		d.saveMemory()
		text, _ := os.ReadFile(filepath.Join(stateDir, "kubernetes.json"))
		return string(text)
	}
	d.list(pod("a", 1))
	d.lendMemory()
	d.list(pod("b", 2))
	lent := saved()
	d.reclaimMemory()
	if reclaimed := saved(); lent == "" || lent == reclaimed {
		t.Errorf("the file held %q while lent, and %q afterwards", lent, reclaimed)
	}
}

func TestTheWatchdogIsFedByTurnsOrForAWhileByAnExcuse(t *testing.T) {
	name := fmt.Sprintf("@lbd-test-%d-%d", os.Getpid(), time.Now().UnixNano())
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(socket)
		err = unix.Bind(socket, &unix.SockaddrUnix{Name: name})
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("NOTIFY_SOCKET", name)
	t.Setenv("WATCHDOG_USEC", "20000000")
	t.Setenv("WATCHDOG_PID", "")

	synctest.Test(t, func(t *testing.T) {
		feedsIn := func(span time.Duration) (feeds int) {
			for text := make([]byte, 256); span > 0; span -= time.Second {
				time.Sleep(time.Second)
				synctest.Wait()
				for n, err := unix.Read(socket, text); err == nil; n, err = unix.Read(socket, text) {
					if string(text[:n]) == "WATCHDOG=1" {
						feeds++
					}
				}
			}
			return feeds
		}
		expect := func(when string, span time.Duration, want int) {
			t.Helper()
			if got := feedsIn(span); got != want {
				t.Errorf("%s: %d feeds in %v, want %d", when, got, span, want)
			}
		}
		c, halt := start(t, &recorder{}, unprobed("p", 1))
		s := newSystemd(discard)
		go s.follow(t.Context(), c)
		expect("while the controller turns", time.Minute+time.Second, 12)
		halt()
		feedsIn(5 * time.Second)
		expect("while it is stuck", time.Minute, 0)

		done := s.excuse()
		expect("during a slow reload", time.Minute, 12)
		done()
		expect("after it", time.Minute, 0)
		s.excuse()
		feedsIn(longestExcuse)
		expect("during a reload that never ends", time.Minute, 0)
	})
}
