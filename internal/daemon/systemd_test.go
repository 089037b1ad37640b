package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/readiness"
	"github.com/lbd/lbd/internal/sleep"
)

var discard = slog.New(slog.DiscardHandler)

// probed is the evidence of a node with no peers, which says whether its first probes are in.
type probed bool

func (p probed) Informed(time.Time) bool             { return bool(p) }
func (probed) Synced() bool                          { return true }
func (probed) Path(time.Time) readiness.PathEvidence { return readiness.PathEvidence{} }

func TestALongFirstProbeDoesNotOutlastTheStartTimeout(t *testing.T) {
	path := filepath.Join(t.TempDir(), "n")
	socket, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", path)

	synctest.Test(t, func(t *testing.T) {
		gate, s := readiness.New(discard, false), newSystemd(discard)
		go s.follow(t.Context(), gate)
		for _, pause := range []time.Duration{0, 59 * time.Second, 2 * time.Second, time.Hour} {
			time.Sleep(pause)
			gate.Observe(probed(false), nil, true, time.Now())
			synctest.Wait()
			s.tell("STATUS=" + pause.String())
		}
		gate.Observe(probed(true), nil, true, time.Now())
		synctest.Wait()
		s.tell("STATUS=end")
	})

	var heard []string
	for text := make([]byte, 512); !slices.Contains(heard, "STATUS=end"); {
		n, _, err := socket.ReadFrom(text)
		if err != nil {
			t.Fatal(err)
		}
		heard = append(heard, string(text[:n]))
	}
	if want := []string{
		"EXTEND_TIMEOUT_USEC=90000000", "STATUS=0s", "STATUS=59s",
		"READY=1\nSTATUS=Not ready: awaiting the first probes", "STATUS=2s", "STATUS=1h0m0s", "STATUS=Serving", "STATUS=end",
	}; !slices.Equal(heard, want) {
		t.Errorf("systemd heard %q, want %q", heard, want)
	}
}

func TestTheWatchdogIsFedByPassesOrForAWhileDuringAReload(t *testing.T) {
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
		gate := readiness.New(discard, false)
		running, halt := context.WithCancel(t.Context())
		go func() {
			for sleep.For(running, pool.Tick) == nil {
				gate.Observe(probed(true), nil, true, time.Now())
			}
		}()
		s := newSystemd(discard)
		go s.follow(t.Context(), gate)
		expect("while the reconciler makes passes", time.Minute+time.Second, 12)
		halt()
		feedsIn(5 * time.Second)
		expect("while it is stuck", time.Minute, 0)

		done := s.markBusy()
		expect("during a slow reload", time.Minute, 12)
		done()
		expect("after it", time.Minute, 0)
		s.markBusy()
		feedsIn(longestBusy)
		expect("during a reload that never ends", time.Minute, 0)
	})
}
