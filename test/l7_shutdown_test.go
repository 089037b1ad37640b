package test

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

func TestSIGTERMSendsGOAWAYAndFinishesOpenRequests(t *testing.T) {
	t.Parallel()
	const kernelIP = "10.0.0.200"
	inModes(t, l7Modes, func(t *testing.T, m mode) {
		r, _ := serving(t, m, withL7("select: {sources: ["+clientIP+"/32]}"))
		r.client.AddAddress("eth0", kernelIP+"/24")
		busy, idle := r.connect(caller{}), []*webConn{r.connect(caller{}), r.connect(caller{http1: true})}
		open := streams{busy.openStream(t), busy.openStream(t), r.connect(caller{http1: true}).openStream(t)}
		for _, conn := range idle {
			conn.mustPost(t)
		}

		check(t, r.lbd.Signal(syscall.SIGTERM))
		eventually.Succeeds(t, patience, func() error {
			if got, want := busy.wire.goAways(), []uint32{math.MaxInt32, 3}; !slices.Equal(got, want) {
				return fmt.Errorf("the GOAWAYs name the streams %v, want %v", got, want)
			}
			return nil
		})
		for _, conn := range idle {
			eventually.Succeeds(t, patience, conn.hasEnded)
		}
		open.finish(t)
		r.awaitCleanExit()

		if m.hook != l4.HookUserspace {
			r.connectMany(kernelIP, 10).expectAtL7(t, 0, 0)
		}
	})
}

func TestSIGTERMServesConnectionsThatLBDHasYetToSee(t *testing.T) {
	t.Parallel()
	r, _ := serving(t, usualMode, withL7("balance: request"))
	check(t, r.lbd.Signal(syscall.SIGSTOP))
	queued := make([]net.Conn, 100)
	for i := range queued {
		conn, err := r.client.Dial(t.Context(), "tcp", net.JoinHostPort(vip, webPort))
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		check(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		check(t, err)
		queued[i] = conn
	}
	check(t, r.lbd.Signal(syscall.SIGTERM))
	check(t, r.lbd.Signal(syscall.SIGCONT))

	for _, conn := range queued {
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		check(t, err)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			t.Fatalf("got %s", response.Status)
		}
		conn.Close()
	}
	r.awaitCleanExit()
}

func TestShutdownTimeoutResetsTheStreamsThatAreLeft(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	// Under hook: userspace the address leaves with lbd, and the resets must go first.
	inModes(t, []mode{usualMode, l7Modes[2]}, func(t *testing.T, m mode) {
		r, _ := serving(t, m, withL7("balance: request"), func(c *config) { c.shutdownTimeout = timeout })
		s := r.connect(caller{}).openStream(t)

		began := time.Now()
		check(t, r.lbd.Signal(syscall.SIGTERM))
		streams{s}.expectResets(t, began, timeout, patience)
		r.awaitCleanExit()
	})
}

// awaitCleanExit gives up well before the usual shutdownTimeout.
func (r *rig) awaitCleanExit() {
	r.t.Helper()
	select {
	case <-r.lbd.Done():
		check(r.t, r.lbd.Wait())
	case <-time.After(patience):
		r.t.Fatal("lbd still runs, with no request open")
	}
}
