package admin_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/admin"
)

// terminal returns both ends of a pseudo-terminal.
func terminal() (screen, program *os.File, err error) {
	if screen, err = os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0); err != nil {
		return nil, nil, err
	}
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err == nil {
		program, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	return screen, program, err
}

func TestWatchRedrawsOnlyOnATerminal(t *testing.T) {
	dir := t.TempDir()
	defer serve(t, dir, stub{}).Release()
	for name, open := range map[string]func() (r, w *os.File, err error){"terminal": terminal, "pipe": os.Pipe} {
		r, w, err := open()
		if err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- admin.Printer{Out: w, Err: io.Discard}.Watch(ctx, admin.NewClient(dir)) }()
		line, err := bufio.NewReader(r).ReadString('\n')
		stop()
		stamp, redrawn := strings.CutPrefix(line, "\x1b[H")
		if _, parseErr := time.Parse(time.DateTime, strings.TrimRight(stamp, "\x1b[K\r\n")); err != nil || parseErr != nil || redrawn != (name == "terminal") {
			t.Errorf("on a %s, a frame begins with %q (%v)", name, line, err)
		}
		if err := <-ended; err != nil {
			t.Error(err)
		}
		w.Close()
		r.Close()
	}
}
