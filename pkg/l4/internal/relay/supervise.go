package relay

import "time"

const (
	// finalWriteTimeout is how long the surviving side of a broken connection has to read the payload that the other side had sent.
	finalWriteTimeout = time.Second
	// keepAliveDelay is the age at which a backend's socket gets keep-alives. A connection that ends sooner is spared
	// the system calls that turn them on.
	keepAliveDelay = 10 * time.Second
)

// start begins to relay. The backend first gets header, and then any payload that was read with the preface.
func (p *pair) start(header []byte) {
	p.touch()
	alreadyRead := len(p.upload.pending)
	p.upload.pending = append(header, p.upload.pending...)
	if alreadyRead > 0 {
		p.record(toBackend, alreadyRead)
	} else if p.client.readable {
		p.fill(&p.upload) // Read the client's first bytes now, so that they share a packet with the header.
	}
	// Nagle's algorithm never delays a first write, which also carries the ACK that the dial has held back.
	if p.noDelayLater = p.upload.holds(); !p.noDelayLater {
		p.backend.NoDelay()
	}
	p.phase, p.keepAliveLater = relaying, true
	p.setTimer(min(keepAliveDelay, p.listener.peerTimeout))
	p.supervise()
}

// supervise handles all that can happen to a relaying pair besides its sockets' events: a reset, a handover or its timer.
func (p *pair) supervise() {
	switch {
	case p.ctx.Err() != nil || p.claim.ctx.Err() != nil:
		p.end(true)
		return
	case !p.isDue():
	case p.hasFailed() || !p.checkPeers():
		p.endWith(idledOut)
		p.end(true)
		return
	case p.keepAliveLater:
		p.keepAliveLater = false
		p.backend.KeepAlive()
	}
	p.leaving = p.listener.left.Err() != nil
	p.advance()
}

// advance relays as much payload as it can without blocking. It then ends the pair or moves it to another process, if the pair is ready for that.
func (p *pair) advance() {
	p.pump(&p.upload)
	p.pump(&p.download)
	switch {
	case p.aborted || p.upload.ended && p.download.ended:
		p.end(p.aborted || p.hasFailed())
	case p.canMove():
		p.move()
	}
}

func (p *pair) hasFailed() bool { return p.client.broken || p.backend.broken }
