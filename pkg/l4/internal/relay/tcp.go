package relay

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

// finalAcceptTimeout is how long a shutdown goes on accepting if the queue never empties.
const finalAcceptTimeout = 5 * time.Second

// Listen starts to relay TCP connections. Each side sees the other's half-close
// as a half-close, and its reset as a reset.
func Listen(config Config) (*Listener, error) {
	var ln net.Listener
	var err error
	if config.Socket != nil {
		ln, err = net.FileListener(config.Socket)
	} else {
		ln, err = listenConfig(freebind).Listen(context.Background(), inFamily("tcp", config.Address), config.Address.String())
	}
	if err != nil {
		return nil, explain(err)
	}
	tcp, ok := ln.(*net.TCPListener)
	if !ok {
		return nil, errors.Join(errors.New("the inherited socket is not for TCP"), ln.Close())
	}
	raw, err := rawtcp.NewListener(tcp)
	if err != nil {
		return nil, err
	}
	raw.SetLocal(config.Local)
	config.Pollers = cmp.Or(config.Pollers, new(Pollers))
	if err := config.Pollers.open(); err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	return newListener(config, raw, tcp.Addr().(*net.TCPAddr).AddrPort(), func(l *Listener) { l.accept(raw) }), nil
}

func (l *Listener) accept(ln *rawtcp.Listener) {
	for {
		client, err := ln.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			if !descriptor.Spent(err) || !l.ports.reclaim() {
				l.reportShortage(err)
				time.Sleep(errorPause)
			}
		case l.reportShortage(l.admitClient(client)):
			l.refusals.NoDescriptor.Add(1)
			client.Abort()
		default:
			l.dispatch(client)
		}
	}
}

// admitClient fails if a new client's file descriptor is among the last ones below the process's limit, which are
// reserved for connections to backends and for lbd itself. If evicting short UDP sessions (see [Ports]) frees some
// descriptors, the client may use the part that is reserved for backends.
func (l *Listener) admitClient(client *rawtcp.Conn) error {
	err := client.Limit.Admit(client.Descriptor(), false)
	if !descriptor.Spent(err) || !l.ports.reclaim() {
		return err
	}
	return client.Limit.Admit(client.Descriptor(), true)
}

// awaitEmptyQueue waits until the accept queue is empty, because closing the socket would reset the connections in it.
func (l *Listener) awaitEmptyQueue(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, finalAcceptTimeout)
	defer cancel()
	for ctx.Err() == nil && l.hasQueue() {
		time.Sleep(time.Millisecond)
	}
}

func (l *Listener) hasQueue() bool {
	// For a listening socket, Unacked is the length of the accept queue. A closed socket returns an error.
	info, err := tcpInfo(l.socket)
	return err == nil && info.Unacked > 0
}

// dispatch denies, diverts or relays a new connection, as the picker decides.
func (l *Listener) dispatch(client *rawtcp.Conn) {
	from := client.RemoteAddr().(*net.TCPAddr).AddrPort()
	switch claim := l.picker.Pick(from, nil); {
	case claim == Denied:
		client.Abort()
	case claim != nil && claim.divert != nil:
		l.diverted.begin()
		claim.divert(client, l.diverted.done)
	default:
		l.relay(client, from, claim)
	}
}

// relay passes a new connection to a poller. claim is the picker's first answer: a backend, a request to read the preface, or nil.
func (l *Listener) relay(client *rawtcp.Conn, from netip.AddrPort, claim *Claim) {
	p := l.newPair(rawtcp.Socket(client.Descriptor()), from, client.LocalAddr().(*net.TCPAddr).AddrPort())
	defer p.mu.Unlock()
	p.limit = client.Limit
	if claim != nil && claim.route != nil {
		p.expectPreface(client, claim)
	} else {
		p.phase, p.choice = picked, backendChoice{picker: l.picker, claim: claim}
	}
	// A new socket is writable, so the poller takes the first step at once.
	if p.poller.watch(&p.client) != nil {
		p.end(true)
	}
}
