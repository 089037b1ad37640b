package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
)

// footprint is a row of the report: the memory that a proxy takes for an HTTP/1.1 connection in some state.
type footprint struct {
	name          string
	front         protocol
	clientPattern clientPattern
	// requests is how many a client sends, those of its resumption included.
	requests int
}

var footprints = []footprint{
	{name: "Idle HTTP/1.1", front: http1, clientPattern: keepsAlive, requests: 2},
	{name: "Idle HTTP/1.1, TLS", front: http1TLS, clientPattern: keepsAlive, requests: 2},
	{name: "Idle WebSocket", front: http1, clientPattern: upgrades, requests: 1},
	{name: "Idle WebSocket, TLS", front: http1TLS, clientPattern: upgrades, requests: 1},
	{name: "Slow upload", front: http1, clientPattern: uploadsSlowly, requests: 1},
}

// footprintResult is what was measured of a footprint.
type footprintResult struct {
	footprint
	// kib is each proxy's memory for one connection.
	kib map[subject]float64
}

// measureFootprint runs one proxy at a time, since each needs many descriptors.
func (p plan) measureFootprint(f footprint, subjects []subject) (footprintResult, error) {
	r := footprintResult{footprint: f, kib: map[subject]float64{}}
	for _, sub := range subjects {
		memory, err := p.holdConnections(f, sub)
		if err != nil {
			return r, fmt.Errorf("%s: %w", sub, err)
		}
		r.kib[sub] = memory.kibEach(p.connections)
	}
	return r, nil
}

// holdConnections measures the memory of open connections. It first opens an extra tenth, so that a
// proxy's one-time allocations are not counted.
func (p plan) holdConnections(f footprint, sub subject) (memory growth, err error) {
	warmUp := p.connections / 10
	total := warmUp + p.connections
	if err := allowFiles(2 * total); err != nil {
		return memory, err
	}
	s, err := newSite(p)
	if err != nil {
		return memory, err
	}
	backend, err := startApp()
	if err != nil {
		return memory, errors.Join(err, s.close())
	}
	defer func() { err = errors.Join(err, s.close(), backend.Close()) }()
	w := workload{wire: wire{front: f.front, back: http1}, load: gauge.Load{Connections: total}, clientPattern: f.clientPattern}
	px, err := s.startProxy(sub, w, backend.address)
	if err != nil {
		return memory, err
	}

	conns, resumes := make([]net.Conn, total), make([]func() error, total)
	for i := range total {
		if i == warmUp {
			if memory.before, err = gauge.Resident(px.Pid); err != nil {
				return memory, err
			}
		}
		if conns[i], err = dialHTTP1(px); err == nil {
			defer conns[i].Close()
			resumes[i], err = clients[f.clientPattern](conns[i], backend)
		}
		if err != nil {
			return memory, fmt.Errorf("connection %d: %w", i+1, err)
		}
	}
	time.Sleep(p.settle)
	if memory.after, err = gauge.Resident(px.Pid); err != nil {
		return memory, err
	}

	// A connection that the proxy had closed would take no memory.
	for i, resume := range resumes {
		if err := errors.Join(conns[i].SetDeadline(time.Now().Add(patience)), resume()); err != nil {
			return memory, fmt.Errorf("resuming connection %d: %w", i+1, err)
		}
	}
	return memory, px.account(total * f.requests)
}

func dialHTTP1(px *proxy) (net.Conn, error) {
	conn, err := net.DialTimeout("tcp", px.address.String(), patience)
	if err != nil {
		return nil, err
	}
	// A reset leaves no port in TIME-WAIT.
	if err := errors.Join(conn.(*net.TCPConn).SetLinger(0), conn.SetDeadline(time.Now().Add(patience))); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if px.front.tls {
		return tls.Client(conn, unverified(px.front)), nil
	}
	return conn, nil
}
