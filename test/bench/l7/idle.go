package main

import (
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/test/internal/gauge"
)

// streamsPerConnection is lbd's default limit for clients, and net/http's.
const streamsPerConnection = 250

// idleStreams is the name of the row that measureMemory fills.
const idleStreams = "Idle HTTP/2 streams"

// growth is a process's resident bytes around a measurement.
type growth struct {
	before, after int
}

// kibEach divides the growth among n.
func (g growth) kibEach(n int) float64 { return float64(g.after-g.before) / 1024 / float64(n) }

// measureMemory holds streams open through a fresh lbd.
func (p plan) measureMemory() (memory growth, err error) {
	s, err := newSite(p)
	if err != nil {
		return memory, err
	}
	backend, err := startHoldingBackend()
	if err != nil {
		return memory, errors.Join(err, s.close())
	}
	defer func() { err = errors.Join(err, s.close(), backend.Close()) }()
	px, err := s.startProxy(lbd, workload{wire: both(h2c)}, backend.address())
	if err != nil {
		return memory, err
	}

	log.Printf("opening %d idle streams", p.streams)
	if memory.before, err = gauge.Resident(px.Pid); err != nil {
		return memory, err
	}
	var clients []*watcher
	for left := p.streams; left > 0; left -= streamsPerConnection {
		w, err := dialWatcher(px.address)
		if err != nil {
			return memory, err
		}
		defer w.Close()
		clients = append(clients, w)
		if err := w.open(min(left, streamsPerConnection)); err != nil {
			return memory, fmt.Errorf("connection %d: %w", len(clients), err)
		}
	}
	if memory.after, err = gauge.Resident(px.Pid); err != nil {
		return memory, err
	}

	// A stream that lbd had forgotten would take no memory.
	if err := backend.release(); err != nil {
		return memory, err
	}
	for i, w := range clients {
		if err := w.awaitEnds(); err != nil {
			return memory, fmt.Errorf("connection %d: %w", i+1, err)
		}
	}
	return memory, px.account(p.streams)
}

// watcher is a client connection whose requests look like Kubernetes watches.
type watcher struct {
	*peer
	streams int
}

func dialWatcher(address netip.AddrPort) (*watcher, error) {
	conn, err := net.DialTimeout("tcp", address.String(), patience)
	if err != nil {
		return nil, err
	}
	w := &watcher{peer: newPeer(conn)}
	_, _ = w.out.WriteString(http2.ClientPreface) // Flush reports the error.
	return w, w.WriteSettings()
}

// open returns once n responses have begun.
func (w *watcher) open(n int) error {
	w.streams = n
	for i := range n {
		path := fmt.Sprintf("/api/v1/namespaces/tenant-%d/configmaps?allowWatchBookmarks=true&resourceVersion=%d&watch=true", i, 1e9+i)
		err := w.writeHeaders(uint32(2*i+1), true,
			":method", "GET", ":scheme", "http", ":authority", "kubernetes", ":path", path,
			"accept", "application/json, */*", "user-agent", "kubelet/v1.34.3 (linux/amd64) kubernetes/df11db1")
		if err != nil {
			return err
		}
	}
	return w.awaitAll(func(frame http2.Frame) (bool, error) {
		headers, ok := frame.(*http2.MetaHeadersFrame)
		if ok && (headers.PseudoValue("status") != "200" || headers.StreamEnded()) {
			return false, fmt.Errorf("want an open stream with status 200, got %v: %v", frame, headers.Fields)
		}
		return ok, nil
	})
}

// awaitEnds returns once every response has ended cleanly.
func (w *watcher) awaitEnds() error {
	return w.awaitAll(func(frame http2.Frame) (bool, error) {
		data, ok := frame.(*http2.DataFrame)
		return ok && data.StreamEnded(), nil
	})
}

// awaitAll reads until as many frames have matched as there are streams.
func (w *watcher) awaitAll(match func(http2.Frame) (bool, error)) error {
	if err := errors.Join(w.SetDeadline(time.Now().Add(patience)), w.out.Flush()); err != nil {
		return err
	}
	for left := w.streams; left > 0; {
		frame, err := w.ReadFrame()
		if err != nil {
			return fmt.Errorf("with %d streams to go: %w", left, err)
		}
		if slices.Contains([]http2.FrameType{http2.FrameRSTStream, http2.FrameGoAway}, frame.Header().Type) {
			return fmt.Errorf("the proxy sent %v", frame)
		}
		matched, err := match(frame)
		if err := errors.Join(err, w.acknowledge(frame), w.out.Flush()); err != nil {
			return err
		}
		if matched {
			left--
		}
	}
	return nil
}
