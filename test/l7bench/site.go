package main

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab"
)

// patience bounds each wait that is not timed.
const patience = time.Minute

// site holds the files and processes of one measurement, all on loopback.
type site struct {
	plan
	lab *lab.Lab
	dir string
	// proxyCPU is where the proxies run, and otherCPUs where all else does.
	proxyCPU, otherCPUs cpus
}

// cpus is a list of CPU numbers. An empty one means any.
type cpus []string

func newSite(p plan) (s *site, err error) {
	s = &site{plan: p, lab: lab.New()}
	if p.pin {
		if s.proxyCPU, s.otherCPUs, err = divideCPUs(); err != nil {
			return nil, err
		}
	}
	s.dir, err = os.MkdirTemp("", "lbd-l7bench-")
	return s, err
}

func (s *site) close() error { return errors.Join(s.lab.Close(), os.RemoveAll(s.dir)) }

func (s *site) write(name string, content []byte) (path string, err error) {
	path = filepath.Join(s.dir, name)
	return path, os.WriteFile(path, content, 0o600)
}

func divideCPUs() (last, others cpus, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, nil, fmt.Errorf("list the CPUs: %w", err)
	}
	var all cpus
	for cpu := 0; len(all) < allowed.Count(); cpu++ {
		if allowed.IsSet(cpu) {
			all = append(all, strconv.Itoa(cpu))
		}
	}
	if len(all) < 2 {
		return nil, nil, errors.New("pinning needs two CPUs; pass -pin=false")
	}
	return all[len(all)-1:], all[:len(all)-1], nil
}

// command runs a program on these CPUs.
func (c cpus) command(args ...string) *exec.Cmd {
	if len(c) > 0 {
		args = append([]string{"taskset", "--cpu-list", strings.Join(c, ",")}, args...)
	}
	return exec.Command(args[0], args[1:]...)
}

// freeAddress keeps off 127.0.0.1, where an outgoing connection could take the
// port before its server does.
func freeAddress() (netip.AddrPort, error) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("find a free port: %w", err)
	}
	return listener.Addr().(*net.TCPAddr).AddrPort(), listener.Close()
}

// server is a process that listens.
type server struct {
	*lab.Process
	address netip.AddrPort
}

// start runs cmd until the site closes, and returns once ready returns nil.
func (s *site) start(cmd *exec.Cmd, ready func() error) (*lab.Process, error) {
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	process, err := s.lab.Start(cmd)
	if err != nil {
		return nil, err
	}
	timeout := time.After(patience)
	for err := ready(); err != nil; err = ready() {
		select {
		case <-process.Done():
			return nil, fmt.Errorf("%s ended too soon, and said:\n%s", cmd, &output)
		case <-timeout:
			_ = process.Stop(os.Kill)
			return nil, fmt.Errorf("%s is not ready after %v: %w\nIt said:\n%s", cmd, patience, err, &output)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return process, nil
}

func accepts(address netip.AddrPort) error {
	conn, err := net.DialTimeout("tcp", address.String(), patience)
	if err != nil {
		return err
	}
	return conn.Close()
}

// cpuTime is the user and system time of all the server's threads.
func (s server) cpuTime() (time.Duration, error) {
	const schedulerClock = 2 // CPUCLOCK_SCHED, as clock_getcpuclockid(3) encodes it
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^s.Pid<<3|schedulerClock), &t); err != nil {
		return 0, fmt.Errorf("read the CPU time of process %d: %w", s.Pid, err)
	}
	return time.Duration(t.Nano()), nil
}

// resident is the server's RSS in bytes.
func (s server) resident() (int, error) {
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", s.Pid))
	if err != nil {
		return 0, err
	}
	var size, pages int
	_, err = fmt.Sscan(string(statm), &size, &pages)
	return pages * os.Getpagesize(), err
}
