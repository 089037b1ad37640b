package rawtcp

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Dial is [Connect] for a socket that the caller has made and configured. It binds the socket to local, unless that is zero.
func (s Socket) Dial(local, remote netip.AddrPort, speaksFirst bool) error {
	if speaksFirst {
		s.set(noDelay)
		s.set(option{unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0})
	}
	if local.IsValid() {
		if err := s.callWithAddress(unix.SYS_BIND, local); err != nil {
			return os.NewSyscallError("bind", err)
		}
	}
	if err := s.callWithAddress(unix.SYS_CONNECT, remote); !errors.Is(err, unix.EINPROGRESS) {
		return os.NewSyscallError("connect", err)
	}
	return nil
}

func (s Socket) callWithAddress(call uintptr, address netip.AddrPort) error {
	raw, size := sockaddrOf(address)
	_, err := result(syscall.RawSyscall(call, uintptr(s), uintptr(unsafe.Pointer(&raw)), size))
	return err
}
