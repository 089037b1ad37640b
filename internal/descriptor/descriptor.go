// Package descriptor keeps traffic from taking the process's last file descriptors.
// Probes, /readyz and the renewal of addresses need those, whatever the load.
//
// The kernel always gives out the lowest free number. A socket with a high one thus
// shows that all below it are taken, and nothing has to be counted.
package descriptor

import (
	"errors"
	"fmt"
	"math"
	"syscall"
)

// ErrReserved is the refusal of a descriptor that traffic may not take. It reads as the kernel's own refusal does.
var ErrReserved = fmt.Errorf("%w, but for lbd's reserve", syscall.EMFILE)

// Spent reports whether err comes of a lack of descriptors.
func Spent(err error) bool { return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) }

// AdmitClient fails for a new client's socket that should be closed again. Clients
// stop a share short of backends, so that those admitted can still be served.
func AdmitClient(conn syscall.Conn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return admit(raw, 2)
}

// AdmitNumber is [AdmitClient] for a bare descriptor. With asBackend, it may be one of those kept for backends.
func AdmitNumber(fd int, asBackend bool) error {
	if asBackend {
		return admitNumber(uint64(fd), 1)
	}
	return admitNumber(uint64(fd), 2)
}

// AdmitBackend is the Control of a [net.Dialer] that dials for a client.
func AdmitBackend(_, _ string, raw syscall.RawConn) error { return admit(raw, 1) }

// ForClients is how many descriptors may be open when [AdmitClient] begins to fail.
func ForClients() int {
	limit := readLimit()
	return int(min(limit-2*share(limit), math.MaxInt32))
}

// Scrapers is how many connections the metrics port may hold: half of the last share,
// and from 4 to 1,024.
func Scrapers() int { return int(min(max(share(readLimit())/2, 4), 1024)) }

func admit(raw syscall.RawConn, shares uint64) error {
	var number uint64
	if err := raw.Control(func(fd uintptr) { number = uint64(fd) }); err != nil {
		return err
	}
	return admitNumber(number, shares)
}

func admitNumber(number, shares uint64) error {
	if limit := readLimit(); number >= limit-shares*share(limit) {
		return ErrReserved
	}
	return nil
}

// readLimit is called each time, since prlimit can change the limit.
func readLimit() uint64 {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // without it, there is no reserve
	return limit.Cur
}

// share is a sixteenth of the limit, but at least 32 if that leaves clients half.
func share(limit uint64) uint64 { return max(limit/16, min(32, limit/4)) }
