package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"
)

// The pacer is an open-loop client. A burst of requests falls due at even
// intervals, on each connection in turn, whatever has become of the earlier ones.
// A latency counts from when its request fell due, so a stall cannot hide by
// holding the client back. h2load's --rps counts from when it sends.

// maxOpen is how many streams nghttpd and HAProxy allow on a connection.
const maxOpen = 100

// pace returns the 99th percentile of the latencies in so many bursts.
func (s *site) pace(to netip.AddrPort, rate float64, bursts int) (time.Duration, error) {
	interval := time.Duration(float64(multiplexed.Streams) / rate * float64(time.Second))
	output, err := s.otherCPUs.Command(self(pacerRole, to.String(), interval.String(), strconv.Itoa(bursts))...).CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("the pacer: %w: %s", err, output)
	}
	return time.ParseDuration(strings.TrimSpace(string(output)))
}

func runPacer(address, intervalText, burstsText string) error {
	interval, err := time.ParseDuration(intervalText)
	if err != nil {
		return err
	}
	bursts, err := strconv.Atoi(burstsText)
	if err != nil {
		return err
	}
	pacedConns := make([]*pacedConn, multiplexed.Connections)
	for i := range pacedConns {
		if pacedConns[i], err = dialPacedConn(address, (bursts+len(pacedConns)-1-i)/len(pacedConns)); err != nil {
			return err
		}
	}
	failures := make(chan error, 2*len(pacedConns))
	for _, l := range pacedConns {
		go func() { failures <- l.write() }()
		go func() { failures <- l.read() }()
	}
	if err := tick(interval, bursts, func(n int, due time.Time) { pacedConns[n%len(pacedConns)].due <- due }); err != nil {
		return err
	}
	for range cap(failures) {
		if err := <-failures; err != nil {
			return err
		}
	}
	var all []time.Duration
	for _, l := range pacedConns {
		all = append(all, l.latencies...)
	}
	slices.Sort(all)
	fmt.Println(all[len(all)*99/100])
	return nil
}

// tick calls f so many times, each as soon as it is due. Go's timers can be a millisecond late.
func tick(interval time.Duration, times int, f func(n int, due time.Time)) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "timer")
	defer timer.Close()
	period, start := unix.NsecToTimespec(int64(interval)), time.Now()
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Value: period, Interval: period}, nil); err != nil {
		return err
	}
	var expired [8]byte
	for n := 0; n < times; {
		if _, err := timer.Read(expired[:]); err != nil {
			return err
		}
		for end := min(n+int(binary.NativeEndian.Uint64(expired[:])), times); n < end; n++ {
			f(n, start.Add(time.Duration(n+1)*interval))
		}
	}
	return nil
}

// pacedConn is one of the pacer's connections.
type pacedConn struct {
	*peer
	// due has room for every burst, and open holds a token for each open stream.
	due  chan time.Time
	open chan struct{}

	mu        sync.Mutex // for writes and requests
	requests  []request
	latencies []time.Duration
}

type request struct {
	due      time.Time
	received int
}

// dialPacedConn returns once the server has sent its settings.
func dialPacedConn(address string, bursts int) (*pacedConn, error) {
	conn, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return nil, err
	}
	requests := bursts * multiplexed.Streams
	l := &pacedConn{
		peer: newPeer(conn), due: make(chan time.Time, bursts), open: make(chan struct{}, maxOpen),
		requests: make([]request, 0, requests), latencies: make([]time.Duration, 0, requests),
	}
	l.SetReuseFrames()
	_, _ = l.out.WriteString(http2.ClientPreface) // Flush reports the error.
	const window = 1 << 30
	if err := errors.Join(conn.SetDeadline(time.Now().Add(patience)), l.WriteSettings(), l.WriteWindowUpdate(0, window), l.out.Flush()); err != nil {
		return nil, err
	}
	settings, err := l.ReadFrame()
	if err != nil {
		return nil, err
	}
	return l, errors.Join(l.acknowledge(settings), l.out.Flush())
}

func (l *pacedConn) write() error {
	authority, path := l.RemoteAddr().String(), "/"+small.name
	for range cap(l.due) {
		due := <-l.due
		for range multiplexed.Streams {
			l.open <- struct{}{}
		}
		l.mu.Lock()
		for range multiplexed.Streams {
			// Flush reports the error.
			_ = l.writeHeaders(uint32(2*len(l.requests)+1), true, ":method", "GET", ":scheme", "http", ":authority", authority, ":path", path)
			l.requests = append(l.requests, request{due: due})
		}
		err := l.out.Flush()
		l.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *pacedConn) read() error {
	for len(l.latencies) < cap(l.due)*multiplexed.Streams {
		frame, err := l.ReadFrame()
		if err != nil {
			return err
		}
		if err := l.receive(frame); err != nil {
			return fmt.Errorf("not every request succeeded: %w", err)
		}
	}
	return nil
}

func (l *pacedConn) receive(frame http2.Frame) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch frame := frame.(type) {
	case *http2.MetaHeadersFrame:
		if frame.PseudoValue("status") != "200" || frame.StreamEnded() {
			return fmt.Errorf("want status 200 and a body, got %v", frame.Fields)
		}
	case *http2.DataFrame:
		r := &l.requests[frame.StreamID/2]
		if r.received += len(frame.Data()); !frame.StreamEnded() {
			return nil
		}
		if r.received != small.bytes {
			return fmt.Errorf("a reply has %d bytes, not %d", r.received, small.bytes)
		}
		l.latencies = append(l.latencies, time.Since(r.due))
		<-l.open
	case *http2.RSTStreamFrame, *http2.GoAwayFrame:
		return fmt.Errorf("the server sent %v", frame)
	default:
		return errors.Join(l.acknowledge(frame), l.out.Flush())
	}
	return nil
}
