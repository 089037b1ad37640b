package daemon

import (
	"net"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestALongFirstProbeDoesNotOutlastTheStartTimeout(t *testing.T) {
	path := filepath.Join(t.TempDir(), "n")
	socket, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", path)

	synctest.Test(t, func(t *testing.T) {
		c, s := &controller{turned: make(chan struct{})}, newSystemd(discard)
		go s.follow(t.Context(), c)
		for _, pause := range []time.Duration{0, 59 * time.Second, 2 * time.Second, time.Hour} {
			time.Sleep(pause)
			c.turned <- struct{}{}
			synctest.Wait()
			s.tell("STATUS=" + pause.String())
		}
		c.probed.Store(true)
		c.joined.Store(true)
		c.turned <- struct{}{}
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
