package rawtcp

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
)

// Connect begins a connection to a backend. The socket becomes writable once that has succeeded or failed.
// It has no keep-alives until [Socket.KeepAlive], and may delay packets until [Socket.NoDelay].
//
// Set speaksFirst if the caller will send data before it reads any. The handshake's last ACK is then
// delayed so that it travels with that data.
func Connect(backend netip.AddrPort, speaksFirst bool, limit descriptor.Limit) (Socket, error) {
	s, err := NewSocket(backend.Addr())
	if err != nil {
		return 0, err
	}
	if err = limit.Admit(int(s), true); err == nil {
		err = s.connect(backend, speaksFirst)
	}
	if err != nil {
		s.Close(false)
		return 0, err
	}
	return s, nil
}

// NewSocket returns an unconnected socket of the family of remote.
func NewSocket(remote netip.Addr) (Socket, error) {
	family := unix.AF_INET6
	if remote.Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	return Socket(fd), os.NewSyscallError("socket", err)
}

// Dial is like [Connect], for a socket from [NewSocket] that the caller has configured. It binds the socket to local, unless
// that is zero.
func (s Socket) Dial(local, remote netip.AddrPort, speaksFirst bool) error {
	if local.IsValid() {
		if err := s.callWithAddress(unix.SYS_BIND, local); err != nil {
			return os.NewSyscallError("bind", err)
		}
	}
	return s.connect(remote, speaksFirst)
}

func (s Socket) connect(remote netip.AddrPort, speaksFirst bool) error {
	if speaksFirst {
		s.set(option{unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0})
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

// sockaddrOf returns a socket address of either family, and its size.
func sockaddrOf(address netip.AddrPort) (raw unix.RawSockaddrInet6, size uintptr) {
	binary.BigEndian.PutUint16((*[2]byte)(unsafe.Pointer(&raw.Port))[:], address.Port())
	if addr := address.Addr(); addr.Is4() {
		raw.Family, (*unix.RawSockaddrInet4)(unsafe.Pointer(&raw)).Addr = unix.AF_INET, addr.As4()
		return raw, unix.SizeofSockaddrInet4
	}
	raw.Family, raw.Addr = unix.AF_INET6, address.Addr().As16()
	return raw, unix.SizeofSockaddrInet6
}
