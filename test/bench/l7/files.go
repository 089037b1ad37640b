package main

import (
	"fmt"
	"syscall"
)

// allowFiles makes sure that this process, and each that it starts, may have so many sockets and lbd's reserve beside them.
func allowFiles(sockets int) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if need := uint64(sockets + sockets/4); limit.Max < need {
		return fmt.Errorf("this row needs %d open files, and the hard limit is %d; raise `ulimit -Hn`", need, limit.Max)
	}
	// Go raises its own limit, but children inherit only one that the program has set.
	limit.Cur = limit.Max
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
