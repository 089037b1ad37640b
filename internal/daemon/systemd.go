package daemon

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

const (
	// feedsPerTimeout leaves the controller most of WatchdogSec for one turn.
	feedsPerTimeout = 4
	// longestExcuse is how long a reload or a handover may hold up the controller
	// before it counts as stuck.
	longestExcuse = 3 * time.Minute
	// longestStart is how long systemd is kept waiting for a node that runs but is not ready.
	// A restart would only begin that wait again.
	longestStart = time.Minute
	// startMargin is how much longer systemd is asked to wait, whatever its TimeoutStartSec.
	startMargin = 30 * time.Second
)

// systemd is lbd's side of Type=notify. Without NOTIFY_SOCKET it does nothing.
type systemd struct {
	log *slog.Logger
	// watchdog is WatchdogSec, or zero.
	watchdog time.Duration
	// excused is when the controller was made to wait, and nil if it is free to turn.
	excused atomic.Pointer[time.Time]

	mu      sync.Mutex
	phase   phase
	failing bool
}

type phase int

const (
	phaseStarting phase = iota
	phaseRunning
	phaseReloading
	phaseStopping
	// phaseReplaced means that another process is the service's main one.
	phaseReplaced
)

func newSystemd(log *slog.Logger) *systemd {
	watchdog, err := sd.SdWatchdogEnabled(false)
	if err != nil {
		log.Warn("not feeding systemd's watchdog", "error", err)
	}
	return &systemd{log: log, watchdog: watchdog}
}

// follow reports on a controller until ctx ends. Each feed of the watchdog takes a
// new turn of the controller, or an excuse.
func (s *systemd) follow(ctx context.Context, c *controller) {
	var due <-chan time.Time
	if s.watchdog > 0 {
		ticker := time.NewTicker(max(s.watchdog/feedsPerTimeout, time.Millisecond))
		defer ticker.Stop()
		due = ticker.C
	}
	if !c.started() {
		s.move(phaseStarting, phaseStarting, fmt.Sprint("EXTEND_TIMEOUT_USEC=", (longestStart+startMargin).Microseconds()))
	}
	began, overdue := time.Now(), false
	for turned := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-c.turned:
			switch turned = true; {
			case c.started() && overdue:
				overdue = false
				s.status("STATUS=Serving")
			case c.started():
				s.move(phaseStarting, phaseRunning, sd.SdNotifyReady, "STATUS=Serving")
			case !overdue && time.Since(began) >= longestStart:
				overdue = s.move(phaseStarting, phaseRunning, sd.SdNotifyReady, fmt.Sprintf("STATUS=Not ready: %.200v", c.unready()))
			}
		case <-due:
			if turned || s.isExcused() {
				s.tell(sd.SdNotifyWatchdog)
			}
			turned = false
		}
	}
}

// excuse keeps the watchdog fed until the function that it returns is called.
func (s *systemd) excuse() func() {
	s.excused.Store(new(time.Now()))
	return func() { s.excused.Store(nil) }
}

func (s *systemd) isExcused() bool {
	since := s.excused.Load()
	return since != nil && time.Since(*since) < longestExcuse
}

// reload says nothing before the first READY=1, which its end would bring forward.
func (s *systemd) reload(do func() error) error {
	defer s.excuse()()
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // that clock always exists
	s.move(phaseRunning, phaseReloading, sd.SdNotifyReloading, fmt.Sprint("MONOTONIC_USEC=", now.Nano()/1000), "STATUS=Reloading")
	err := do()
	s.move(phaseReloading, phaseRunning, sd.SdNotifyReady, servingAfter("reload", err))
	return err
}

func servingAfter(change string, err error) string {
	if err == nil {
		return "STATUS=Serving"
	}
	const most = 200
	reason, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Sprintf("STATUS=Serving; the last %s failed: %.*s", change, most, reason)
}

func (s *systemd) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.send([]string{sd.SdNotifyStopping, "STATUS=Stopping; waiting for proxied connections"})
	s.phase = max(s.phase, phaseStopping)
}

// status says nothing before the first READY=1, or after STOPPING=1.
func (s *systemd) status(line string) { s.move(phaseRunning, phaseRunning, line) }

func underSystemd() bool { return os.Getenv("NOTIFY_SOCKET") != "" }

// successorEnv passes the watchdog on if it is this process's. systemd names the
// first process in WATCHDOG_PID, and without that it is for whoever reads it.
func (s *systemd) successorEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "WATCHDOG_PID=") || s.watchdog == 0 && strings.HasPrefix(entry, "WATCHDOG_USEC=")
	})
}

// replaceWith makes another process the main one, after which this one is silent.
func (s *systemd) replaceWith(pid int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	lines := []string{fmt.Sprint("MAINPID=", pid)}
	if s.watchdog > 0 {
		lines = append(lines, sd.SdNotifyWatchdog)
	}
	if _, err := sd.SdNotify(false, strings.Join(lines, "\n")); err != nil {
		return fmt.Errorf("name the new main process to systemd, which would otherwise end it: %w", err)
	}
	s.phase = phaseReplaced
	return nil
}

// move does nothing, and reports false, in any phase but from.
func (s *systemd) move(from, to phase, lines ...string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.phase != from {
		return false
	}
	s.send(lines)
	s.phase = to
	return true
}

func (s *systemd) tell(lines ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.send(lines)
}

func (s *systemd) send(lines []string) {
	if s.phase == phaseReplaced {
		return
	}
	_, err := sd.SdNotify(false, strings.Join(lines, "\n"))
	if err != nil && !s.failing {
		s.log.Warn("cannot notify systemd", "error", err)
	}
	s.failing = err != nil
}
