package certs

import "golang.org/x/sys/unix"

// stamp differs whenever a file has been replaced, written or given other permissions. Unlike
// inotify, it sees through the links that Kubernetes and certbot swap. It is zero for a missing file.
type stamp struct {
	device, inode uint64
	mode          uint32
	size          int64
	// changed is the ctime, which changes even if a copy preserves the mtime.
	changed unix.Timespec
}

func stampOf(path string) stamp {
	var s unix.Stat_t
	if unix.Stat(path, &s) != nil {
		return stamp{} // Reading the file reports the error.
	}
	return stamp{device: s.Dev, inode: s.Ino, mode: s.Mode, size: s.Size, changed: s.Ctim}
}

func (s stamp) irregular() bool { return s != stamp{} && s.mode&unix.S_IFMT != unix.S_IFREG }
