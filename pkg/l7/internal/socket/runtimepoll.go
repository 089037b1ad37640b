package socket

import (
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// pollEvent is an eventfd in the runtime's poller. It is nil if the process had no descriptor for it.
var pollEvent = sync.OnceValue(func() syscall.RawConn {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	if err != nil {
		return nil
	}
	event, _ := os.NewFile(uintptr(fd), "poll").SyscallConn() // it fails only for a nil file
	return event
})

// awaitPoll returns once the runtime has polled the network. The runtime does so when it has no runnable
// goroutines, and otherwise only every 10 ms. runtime.Gosched does not cause a poll.
func awaitPoll() {
	event, raised := pollEvent(), false
	if event == nil {
		return
	}
	_ = event.Read(func(fd uintptr) (done bool) {
		count := [8]byte{1}
		if raised {
			_, _ = unix.Read(int(fd), count[:])
			return true
		}
		_, err := unix.Write(int(fd), count[:])
		raised = true
		return err != nil
	})
}
