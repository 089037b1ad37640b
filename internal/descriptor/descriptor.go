// Package descriptor keeps traffic from taking the process's last file descriptors.
// Probes, /readyz and the renewal of addresses need those, whatever the load.
//
// The kernel always gives out the lowest free descriptor number. A new socket with a high number therefore
// shows that all lower ones are in use, and nothing has to be counted.
package descriptor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"syscall"
)

// ErrReserved is the error for a descriptor that is in the reserve. It wraps EMFILE, the kernel's own error.
var ErrReserved = fmt.Errorf("%w, but for lbd's reserve", syscall.EMFILE)

// Spent reports whether err means that the process or the system has no free descriptor.
func Spent(err error) bool { return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) }

// AdmitClient returns an error if a new client's socket is in the reserve, and must be closed. Clients are
// refused one share earlier than connections to backends, so that the admitted clients can still be served.
func AdmitClient(conn syscall.Conn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return admit(raw, false)
}

// AdmitNumber is [AdmitClient] for a descriptor number. With asBackend, it also admits the share that is
// kept for backends.
func AdmitNumber(fd int, asBackend bool) error {
	shares := uint64(2)
	if asBackend {
		shares = 1
	}
	if limit := readLimit(); uint64(fd) >= limit-shares*share(limit) {
		return ErrReserved
	}
	return nil
}

// AdmitBackend is the Control function for a [net.Dialer] that connects to a backend on behalf of a client.
func AdmitBackend(_, _ string, raw syscall.RawConn) error { return admit(raw, true) }

// ForClients is how many descriptors may be open when [AdmitClient] begins to fail.
func ForClients() int {
	limit := readLimit()
	return int(min(limit-2*share(limit), math.MaxInt32))
}

// Scrapers is how many connections the metrics port may hold: half of the last share,
// and from 4 to 1,024.
func Scrapers() int { return int(min(max(share(readLimit())/2, 4), 1024)) }

func admit(raw syscall.RawConn, asBackend bool) (err error) {
	closed := raw.Control(func(fd uintptr) { err = AdmitNumber(int(fd), asBackend) })
	return cmp.Or(closed, err)
}

// readLimit returns the limit on open files. It is not cached, since prlimit can change it.
func readLimit() uint64 {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // If this fails, there is no reserve.
	return limit.Cur
}

// share returns the size of one share of the reserve: a sixteenth of the limit, but at least 32 as long as
// clients keep half of the limit.
func share(limit uint64) uint64 { return max(limit/16, min(32, limit/4)) }
