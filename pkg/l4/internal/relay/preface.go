package relay

import (
	"container/list"
	"errors"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
	"github.com/lbd/lbd/internal/preface"
)

const (
	// prefaceTimeout is how long a client has for its whole preface.
	prefaceTimeout = 5 * time.Second
	// prefaceRead is the most that one read of a preface takes.
	prefaceRead = 16 << 10
	// maxPendingBytes bounds the memory of the clients whose preface has yet to arrive. Each client is charged for the
	// bytes that it has sent, plus pendingCost for its socket and its session.
	maxPendingBytes = 64 << 20
	pendingCost     = 8 << 10
)

// Router returns the picker for a connection whose preface has arrived. peer is the socket's remote address. The
// picker's first pick may return the result of [Divert]. If a Router returns nil, the client is told that no server has
// the name that it asked for. It runs on a poller, and so must not block.
type Router func(peer netip.AddrPort, found preface.Preface) Picker

// AfterPreface returns a special result for [Picker.Pick] that names no backend. It makes the listener read the given
// parts from a TCP connection, and then call route. Only the first pick of [Config.Picker] may return it.
func AfterPreface(parts preface.Parts, route Router) *Claim {
	return &Claim{preface: parts, route: route}
}

// prefaceReader is the state of a pair that is reading its client's preface.
type prefaceReader struct {
	preface.Parser
	accepted *rawtcp.Conn
	route    Router
	pending  pendingPreface
}

// expectPreface makes the pair read what claim, a result of [AfterPreface], asks for.
func (p *pair) expectPreface(accepted *rawtcp.Conn, claim *Claim) {
	p.phase, p.preface = readingPreface, &prefaceReader{accepted: accepted, route: claim.route, pending: pendingPreface{pair: p}}
	p.preface.Client, p.preface.Server, p.preface.Awaited = p.session.client, p.server, claim.preface
}

// readPreface parses the client's input, and routes the connection once its preface is complete.
func (p *pair) readPreface() {
	reader := p.preface
	err := p.feed(&reader.Parser)
	if err == nil && !reader.Done() {
		if p.timer == nil {
			p.setTimer(prefaceTimeout)
		}
		if err = p.interruption(nil); err == nil {
			p.listener.prefaces.charge(&reader.pending, pendingCost+reader.Size())
			return
		}
	}
	p.listener.prefaces.remove(&reader.pending)
	p.preface = nil
	if err != nil {
		p.listener.refusals.countBadPreface(err)
		p.refuse(reasonBadPreface)
		return
	}
	p.route(reader)
}

// feed gives the parser the input that is waiting.
func (p *pair) feed(parser *preface.Parser) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for p.client.readable && !parser.Done() {
		n, readErr := p.client.read(buf[:prefaceRead])
		if err := parser.Feed(buf[:n]); err != nil {
			return err
		} else if readErr != nil && !parser.Done() {
			return errors.Join(readErr, parser.End())
		}
	}
	return nil
}

// countBadPreface counts err if the client has caused it.
func (r *Refusals) countBadPreface(err error) {
	switch {
	case errors.Is(err, preface.ErrProxyHeader):
		r.BadProxyHeader.Add(1)
	case errors.Is(err, preface.ErrClientHello):
		r.BadClientHello.Add(1)
	case errors.Is(err, os.ErrDeadlineExceeded):
		r.PrefaceTimeout.Add(1)
	}
}

// route refuses, diverts or opens a connection by what its preface says.
func (p *pair) route(reader *prefaceReader) {
	found := reader.Preface
	picker := reader.route(p.session.client, found)
	if picker == nil {
		p.refuseName(found)
		return
	}
	p.session.client, p.origin, p.server = found.Client, found.Client, found.Server
	claim := picker.Pick(found.Client, nil)
	if claim != nil && claim.divert != nil {
		reader.accepted.SetPreface(found)
		p.divert(reader.accepted, claim)
		return
	}
	p.choice, p.upload.pending = backendChoice{picker: picker, claim: claim}, found.Payload
	p.open()
}

// refuseName ends the connection of a client that no route matches. A TLS client gets an alert, which it can show to its user.
func (p *pair) refuseName(found preface.Preface) {
	p.listener.refusals.UnknownName.Add(1)
	p.endFor(refused, reasonUnknownName)
	if !found.TLS {
		p.end(true)
		return
	}
	_, err := p.client.Send([]byte(preface.UnrecognizedName), true)
	p.end(err != nil)
}

// divert gives the client's socket to another owner.
func (p *pair) divert(accepted *rawtcp.Conn, claim *Claim) {
	p.poller.unwatch(&p.client)
	p.client.Socket = noSocket
	p.listener.diverted.begin()
	claim.divert(accepted, p.listener.diverted.done)
	p.endWith(passedOn)
	p.end(false)
}

// PendingPrefaces bounds the memory of the clients whose preface or TLS handshake is unfinished, across several listeners. At the
// bound it resets the clients that have waited longest, so that slow clients cannot keep fast clients out. The zero value is ready to use.
type PendingPrefaces struct {
	mu      sync.Mutex
	clients list.List // of *pendingPreface, oldest first
	bytes   int
}

// pendingPreface is one client's entry in [PendingPrefaces], whose lock guards it.
type pendingPreface struct {
	pair    *pair
	bytes   int
	element *list.Element
}

// charge sets how much memory a client holds.
func (all *PendingPrefaces) charge(client *pendingPreface, bytes int) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if client.pair.ctx.Err() != nil {
		return
	}
	if client.element == nil {
		client.element = all.clients.PushBack(client)
	}
	all.bytes, client.bytes = all.bytes+bytes-client.bytes, bytes
	for all.bytes > maxPendingBytes {
		oldest := all.clients.Front().Value.(*pendingPreface)
		all.unlist(oldest)
		oldest.pair.listener.refusals.PrefaceMemory.Add(1)
		oldest.pair.stop()
	}
}

func (all *PendingPrefaces) remove(client *pendingPreface) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.unlist(client)
}

func (all *PendingPrefaces) unlist(client *pendingPreface) {
	if client.element != nil {
		all.clients.Remove(client.element)
		all.bytes, client.bytes, client.element = all.bytes-client.bytes, 0, nil
	}
}
