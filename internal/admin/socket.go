package admin

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const socketName = "lbd.sock"

// maxSocketPath is the size of sockaddr_un's path, less its terminator.
const maxSocketPath = 107

// SocketPath returns where the lbd that owns stateDir listens.
func SocketPath(stateDir string) string {
	return filepath.Join(stateDir, socketName)
}

// withSocketPath calls use with a name for the socket that bind and connect
// accept. A path too long for them is reached through its open directory.
func withSocketPath(stateDir string, use func(path string) error) error {
	if path := SocketPath(stateDir); len(path) <= maxSocketPath {
		return use(path)
	}
	dir, err := os.OpenFile(stateDir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
}
