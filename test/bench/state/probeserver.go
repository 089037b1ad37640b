package main

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/lab"
)

// probeServer answers the HTTP probes of all the backends. It shares the machine with lbd, so it does no more than it must.
type probeServer struct {
	listener net.Listener
	probes   atomic.Int64
	// failures holds a value while the next probe is to fail.
	failures chan chan<- event

	mu      sync.Mutex
	failing map[backend]bool
}

func openProbeServer(host *lab.Host) (*probeServer, error) {
	listener, err := host.Listen("tcp4", fmt.Sprint(":", backendPort))
	if err != nil {
		return nil, err
	}
	f := &probeServer{listener: listener, failures: make(chan chan<- event, 1), failing: map[backend]bool{}}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go f.answer(conn)
		}
	}()
	return f, nil
}

func (f *probeServer) close() { _ = f.listener.Close() }

func (f *probeServer) answer(conn net.Conn) {
	defer conn.Close()
	var request [512]byte
	for size := 0; !bytes.HasSuffix(request[:size], []byte("\r\n\r\n")); {
		n, err := conn.Read(request[size:])
		if size += n; err != nil || n == 0 {
			return
		}
	}
	f.probes.Add(1)
	status := "200 OK"
	if f.fails(backendAt(netip.MustParseAddrPort(conn.LocalAddr().String()))) {
		status = "503 Service Unavailable"
	}
	_, _ = conn.Write([]byte("HTTP/1.1 " + status + "\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")) // lbd judges a failure
}

func (f *probeServer) fails(b backend) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if b.member >= drainable && !f.failing[b] {
		select {
		case tell := <-f.failures:
			f.failing[b] = true
			tell <- event{b, time.Now()}
		default:
		}
	}
	return f.failing[b]
}

// failNext makes the next backend that is probed fail from then on.
func (f *probeServer) failNext() <-chan event {
	told := make(chan event, 1)
	f.failures <- told
	return told
}
