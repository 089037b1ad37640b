package netdev

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// Ethtool passes a request to a device's driver, which may fill it in. Request must have the layout of
// the kernel's struct for the command in its first field.
func Ethtool[Request any](device string, request *Request) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)

	ifreq := struct {
		name [unix.IFNAMSIZ]byte
		data *Request
		_    [24]byte // at least the rest of the union
	}{data: request}
	copy(ifreq.name[:], device)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&ifreq))); errno != 0 {
		return errno
	}
	return nil
}
