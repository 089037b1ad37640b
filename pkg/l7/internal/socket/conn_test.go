package socket

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/frametest"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
)

// rig is a Conn whose peer has room for little. It uses its input in whole units.
type rig struct {
	*Conn
	loop    *loop.Loop
	account *loop.Account
	peer    *net.TCPConn
	unit    int
	got     []byte
	flushes int
	ended   chan error
}

func newRig(t *testing.T) *rig { return newRigOn(t, NewPoller(loop.New(loop.NewBudget(1<<30)))) }

func newRigOn(t *testing.T, poller *Poller) *rig {
	listener := frametest.Listen(t)
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) { _ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4096) })
	}}
	peer, err := dialer.Dial("tcp", listener.Address.String())
	if err != nil {
		t.Fatal(err)
	}
	l := poller.loop
	r, conn := &rig{loop: l, peer: peer.(*net.TCPConn), unit: 1, ended: make(chan error, 10)}, listener.Conn()
	_ = peer.SetDeadline(time.Now().Add(frametest.Patience))
	t.Cleanup(func() {
		peer.Close()
		poller.Close()
	})
	l.Do(func() {
		if r.Conn, err = poller.Adopt(conn, nil); err == nil {
			r.account = l.NewAccount(nil)
			r.SetReceiver(r)
			r.Charge(r.account)
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) Receive(p []byte) int {
	p = p[:len(p)/r.unit*r.unit]
	r.got = append(r.got, p...)
	return len(p)
}

func (r *rig) Ended(err error) { r.ended <- err }
func (r *rig) Flushed()        { r.flushes++ }

func (r *rig) end(t *testing.T) error {
	select {
	case err := <-r.ended:
		return err
	case <-time.After(frametest.Patience):
		t.Fatal("the input never ended")
		return nil
	}
}

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.Read(p)
	return p
}

func TestBytesCrossWholeAndLeaveNoBuffer(t *testing.T) {
	const unit = 1000
	r, up, down := newRig(t), noise(3000*unit), noise(1<<20)
	r.loop.Do(func() {
		r.unit = unit
		r.Send(down)
		r.CloseWrite()
	})
	go func() {
		_, _ = r.peer.Write(up)
		_ = r.peer.CloseWrite()
	}()
	if got, err := io.ReadAll(r.peer); !bytes.Equal(got, down) || err != nil {
		t.Errorf("the peer got %d bytes, and %v", len(got), err)
	}
	err := r.end(t)
	r.loop.Do(func() {
		if !errors.Is(err, io.EOF) || !bytes.Equal(r.got, up) || r.account.Held() != 0 {
			t.Errorf("got %d bytes and %v, and %d bytes are held", len(r.got), err, r.account.Held())
		}
	})
}

// The write takes the kernel's one report of the reset, after which a read sees what looks like a clean end.
func TestWhatABackendSentBeforeItsResetIsReadAndNeverLooksWhole(t *testing.T) {
	r := newRig(t)
	r.loop.Do(r.Pause)
	_, _ = io.WriteString(r.peer, "too large")
	_ = r.peer.SetLinger(0)
	r.peer.Close()
	for failed := false; !failed; time.Sleep(time.Millisecond) {
		r.loop.Do(func() {
			r.Send([]byte("more"))
			failed = r.writeErr != nil
		})
	}
	r.loop.Do(r.Resume)
	if err := r.end(t); !errors.Is(err, syscall.ECONNRESET) || string(r.got) != "too large" {
		t.Errorf("got %q and %v", r.got, err)
	}
}

func TestCloseOutlastsASlowReaderThatTalks(t *testing.T) {
	const size = 32 << 10
	r := newRig(t)
	r.loop.Do(func() {
		r.Send(make([]byte, size))
		r.Close()
	})
	time.Sleep(3 * lingerStep)
	_, _ = io.WriteString(r.peer, "a window update")
	if n, err := io.Copy(io.Discard, r.peer); n != size || err != nil {
		t.Errorf("the peer got %d bytes of %d, and %v", n, size, err)
	}
}

func TestCloseResetsAPeerThatNeverReads(t *testing.T) {
	r := newRig(t)
	r.loop.Do(func() {
		r.Send(make([]byte, 16<<20))
		r.Close()
	})
	for closed := false; !closed; time.Sleep(lingerStep) {
		r.loop.Do(func() { closed, r.shutdown.linger.moved = r.closed, time.Now().Add(-closeStallTimeout) })
	}
	if _, err := io.Copy(io.Discard, r.peer); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}
