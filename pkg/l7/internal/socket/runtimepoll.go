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

// awaitPoll returns once the runtime has asked the kernel which sockets are ready. The runtime does so
// when it runs out of goroutines, and otherwise only every 10 ms. runtime.Gosched would not get it there.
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
