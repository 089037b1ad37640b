package main

import (
	"errors"
	"os"
	"strconv"
	"time"
)

// startPerf records a process's call stacks until the site closes.
func (s *site) startPerf(pid int) (err error) {
	began := time.Now()
	cmd := s.otherCPUs.Command("perf", "record", "-g", "--no-buildid", "--pid", strconv.Itoa(pid), "--output", s.perf)
	s.profiler, err = s.start(cmd, func() error {
		info, err := os.Stat(s.perf)
		if err == nil && (info.Size() == 0 || info.ModTime().Before(began)) {
			return errors.New("it has written nothing")
		}
		return err
	})
	return err
}

// stopPerf lets perf finish its file.
func (s *site) stopPerf() {
	if s.profiler != nil {
		_ = s.profiler.Stop(os.Interrupt) // It ends by raising that signal again.
	}
}
