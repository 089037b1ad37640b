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
	"slices"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/gauge"
	"github.com/lbd/lbd/test/internal/pki"
)

// patience bounds each wait that is not timed.
const patience = time.Minute

// site holds the files and processes of one measurement, all on loopback.
type site struct {
	plan
	lab *lab.Lab
	dir string
	// proxyCPU is where the proxies run, and otherCPUs where all else does.
	proxyCPU, otherCPUs gauge.CPUs
	// The proxies and the backend share one certificate.
	authority   *pki.Authority
	certificate *pki.Certificate
	// profiler is nil unless -perf is given.
	profiler *lab.Process
	// addresses holds those that freeAddress has given out.
	addresses []netip.AddrPort
}

func newSite(p plan) (s *site, err error) {
	s = &site{plan: p, lab: lab.New()}
	if p.pin {
		if s.proxyCPU, s.otherCPUs, err = gauge.DivideCPUs(); err != nil {
			return nil, err
		}
	}
	if s.dir, err = os.MkdirTemp("", "lbd-bench-l7-"); err != nil {
		return nil, err
	}
	if s.authority, err = pki.NewAuthority(s.dir, "bench-ca"); err == nil {
		s.certificate, err = s.authority.IssueServing("bench", host)
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *site) close() error {
	s.stopPerf()
	return errors.Join(s.lab.Close(), os.RemoveAll(s.dir))
}

func (s *site) write(name string, content []byte) (path string, err error) {
	path = filepath.Join(s.dir, name)
	return path, os.WriteFile(path, content, 0o600)
}

// host is not 127.0.0.1, where an outgoing connection could take a port before its server does.
const host = "127.0.0.2"

func (s *site) freeAddress() (netip.AddrPort, error) {
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("find a free port: %w", err)
	}
	defer listener.Close()
	// The kernel may offer a port again before the process that got it has bound it.
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	if slices.Contains(s.addresses, address) {
		return s.freeAddress()
	}
	s.addresses = append(s.addresses, address)
	return address, nil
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
