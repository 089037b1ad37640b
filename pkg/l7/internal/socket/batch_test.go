package socket

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"syscall"
	"testing"
)

// newRigs returns enough connections on one loop to make a batch.
func newRigs(t *testing.T) []*rig {
	rigs := []*rig{newRig(t)}
	for range 5 {
		rigs = append(rigs, newRigOn(t, rigs[0].poller))
	}
	return rigs
}

func TestBatchedWritesArriveWholeThoughTheSocketsFill(t *testing.T) {
	rigs, sent := newRigs(t), map[*rig][]byte{}
	l := rigs[0].loop
	for _, r := range rigs {
		sent[r] = noise(100_000)
		if err := syscall.SetsockoptInt(r.transport.(*tcpSocket).fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 16<<10); err != nil {
			t.Fatal(err)
		}
	}
	const piece = 1000
	for at := 0; at < 100_000; at += piece {
		l.Do(func() {
			for _, r := range rigs {
				r.Send(sent[r][at:][:piece])
			}
		})
		l.Do(func() {
			if at == 0 && slices.ContainsFunc(rigs, func(r *rig) bool { return r.flushes != 1 }) {
				t.Error("not every receiver was told once of its first write")
			}
		})
	}
	for i, r := range rigs {
		l.Do(func() {
			if r.CloseWrite(); !r.blocked {
				t.Errorf("socket %d has not filled", i)
			}
		})
		if got, err := io.ReadAll(r.peer); !bytes.Equal(got, sent[r]) || err != nil {
			t.Errorf("peer %d got %d bytes, and %v", i, len(got), err)
		}
	}
}

func TestAResetThatABatchMeetsIsReported(t *testing.T) {
	rigs := newRigs(t)
	l, r := rigs[0].loop, rigs[2]
	l.Do(func() { // The poller cannot see the reset before this turn's writes do.
		_ = r.peer.SetLinger(0)
		r.peer.Close()
		for _, r := range rigs {
			r.Send([]byte("more"))
		}
	})
	if err := r.end(t); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("got %v, want a reset", err)
	}
}
