package l7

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
	"github.com/lbd/lbd/test/internal/rig"
)

func TestSIGTERMSendsGOAWAYAndFinishesOpenRequests(t *testing.T) {
	rig.Parallel(t)
	const kernelIP = "10.0.0.200"
	rig.InModes(t, rig.L7Modes, func(t *testing.T, m rig.Mode) {
		r, _ := rig.Serving(t, m, rig.WithL7("select: {sources: ["+rig.ClientIP+"/32]}"))
		r.Client.AddAddress("eth0", kernelIP+"/24")
		busy, idle := r.Connect(rig.WebOptions{}), []*rig.WebConn{r.Connect(rig.WebOptions{}), r.Connect(rig.WebOptions{HTTP1: true})}
		open := rig.Streams{busy.OpenStream(t), busy.OpenStream(t), r.Connect(rig.WebOptions{HTTP1: true}).OpenStream(t)}
		for _, conn := range idle {
			conn.MustPost(t)
		}

		rig.Check(t, r.LBD.Signal(syscall.SIGTERM))
		eventually.Succeeds(t, rig.Patience, func() error {
			if got, want := busy.Wire.GoAways(), []uint32{math.MaxInt32, 3}; !slices.Equal(got, want) {
				return fmt.Errorf("the GOAWAYs name the streams %v, want %v", got, want)
			}
			return nil
		})
		for _, conn := range idle {
			eventually.Succeeds(t, rig.Patience, conn.HasEnded)
		}
		open.Finish(t)
		r.AwaitCleanExit()

		if m.Hook != l4.HookUserspace {
			connectMany(r, kernelIP, 10).expectAtL7(t, 0, 0)
		}
	})
}

func TestSIGTERMServesConnectionsThatLBDHasYetToSee(t *testing.T) {
	rig.Parallel(t)
	r, _ := rig.Serving(t, rig.UsualMode, rig.WithL7("balance: request"))
	rig.Check(t, r.LBD.Signal(syscall.SIGSTOP))
	queued := make([]net.Conn, 100)
	for i := range queued {
		conn, err := r.Client.Dial(t.Context(), "tcp", net.JoinHostPort(rig.VIP, rig.WebPort))
		rig.Check(t, err)
		t.Cleanup(func() { conn.Close() })
		rig.Check(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
		rig.Check(t, err)
		queued[i] = conn
	}
	rig.Check(t, r.LBD.Signal(syscall.SIGTERM))
	rig.Check(t, r.LBD.Signal(syscall.SIGCONT))

	for _, conn := range queued {
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		rig.Check(t, err)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			t.Fatalf("got %s", response.Status)
		}
		conn.Close()
	}
	r.AwaitCleanExit()
}

func TestShutdownTimeoutResetsTheStreamsThatAreLeft(t *testing.T) {
	rig.Parallel(t)
	const timeout = 2 * time.Second
	// Under hook: userspace the address leaves with lbd, and the resets must go first.
	rig.InModes(t, []rig.Mode{rig.UsualMode, rig.L7Modes[2]}, func(t *testing.T, m rig.Mode) {
		r, _ := rig.Serving(t, m, rig.WithL7("balance: request"), func(c *rig.Config) { c.ShutdownTimeout = timeout })
		s := r.Connect(rig.WebOptions{}).OpenStream(t)

		began := time.Now()
		rig.Check(t, r.LBD.Signal(syscall.SIGTERM))
		rig.Streams{s}.ExpectResets(t, began, timeout, rig.Patience)
		r.AwaitCleanExit()
	})
}
