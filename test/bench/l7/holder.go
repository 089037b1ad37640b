package main

import (
	"errors"
	"net"
	"net/netip"
	"sync"

	"golang.org/x/net/http2"
)

// holdingBackend is a backend that begins every response, and ends none until it is told to.
type holdingBackend struct {
	net.Listener

	// mu also guards writing to the peers.
	mu   sync.Mutex
	held map[*peer][]uint32
}

func startHoldingBackend() (*holdingBackend, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	h := &holdingBackend{Listener: listener, held: map[*peer][]uint32{}}
	go func() {
		for conn, err := h.Accept(); err == nil; conn, err = h.Accept() {
			go h.serve(newPeer(conn))
		}
	}()
	return h, nil
}

func (h *holdingBackend) address() netip.AddrPort { return h.Addr().(*net.TCPAddr).AddrPort() }

// serve ignores errors: probes close their connections early, and the clients notice any other failure.
func (h *holdingBackend) serve(p *peer) {
	defer p.Close()
	limit := http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: streamsPerConnection}
	_, err := p.in.Discard(len(http2.ClientPreface))
	err = errors.Join(err, p.WriteSettings(limit), p.out.Flush())
	for err == nil {
		var frame http2.Frame
		if frame, err = p.ReadFrame(); err == nil {
			err = h.answer(p, frame)
		}
	}
}

func (h *holdingBackend) answer(p *peer, frame http2.Frame) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	err := p.acknowledge(frame)
	if request, ok := frame.(*http2.MetaHeadersFrame); ok {
		h.held[p] = append(h.held[p], request.StreamID)
		err = p.writeHeaders(request.StreamID, false, ":status", "200", "audit-id", "1", "content-type", "application/json")
	}
	return errors.Join(err, p.out.Flush())
}

// release ends every response.
func (h *holdingBackend) release() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for p, streams := range h.held {
		for _, stream := range streams {
			if err := p.WriteData(stream, true, nil); err != nil {
				return err
			}
		}
		if err := p.out.Flush(); err != nil {
			return err
		}
	}
	return nil
}
