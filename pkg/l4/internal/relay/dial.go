package relay

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

const dialTimeout = 2 * time.Second

// backendChoice is a pair's search for a backend that answers.
type backendChoice struct {
	picker Picker
	// claim is the picker's latest answer. It is nil if that was no backend, and once the session has taken it over.
	claim *Claim
	tried []*Upstream
	// source is the address that the backend sees.
	source netip.AddrPort
}

func (c *backendChoice) release() {
	if c.claim != nil {
		c.claim.release()
		c.claim = nil
	}
}

// open acts on the picker's answer.
func (p *pair) open() {
	switch claim := p.choice.claim; {
	case claim == nil:
		p.refuse("")
	case claim.TLS != nil && p.client.tls == nil:
		p.terminate(claim.TLS)
	default:
		p.dial()
	}
}

// dial begins to connect to the backend that has been picked.
func (p *pair) dial() {
	p.choice.claim.session.Store(&p.session)
	switch err := p.connect(); {
	case descriptor.Spent(err):
		p.reclaimAndDial(err)
	case err != nil:
		p.redial(err)
	default:
		p.phase = dialling
		p.setTimer(dialTimeout)
		p.checkDial()
	}
}

// reclaimAndDial evicts UDP sessions to free a descriptor for the dial. If there is none to evict, it reports the shortage
// and refuses the client. Closing those sessions' sockets may block, and so may the report.
func (p *pair) reclaimAndDial(shortage error) {
	p.inBackground(reclaiming, func() error {
		if p.listener.ports.reclaim() {
			return nil
		}
		p.listener.reportShortage(shortage)
		return shortage
	}, func(err error) {
		if err == nil {
			p.dial()
			return
		}
		p.listener.refusals.NoDescriptor.Add(1)
		p.refuse("")
	})
}

// connect opens the backend's socket, and does not wait for an answer.
func (p *pair) connect() error {
	claim := p.choice.claim
	speaksFirst := claim.ProxyHeader.Sends() || p.upload.holds() || p.client.readable
	socket, err := rawtcp.Connect(claim.upstream.Address, speaksFirst, p.limit)
	if errors.Is(err, unix.EADDRNOTAVAIL) || errors.Is(err, unix.EAGAIN) {
		return errNoPort
	} else if err != nil {
		return err
	}
	p.backend = peer{Socket: socket, pair: p}
	return p.poller.watch(&p.backend)
}

// checkDial continues if the dial has succeeded, failed or been cancelled.
func (p *pair) checkDial() {
	claim := p.choice.claim
	if !p.backend.writable {
		if err := p.interruption(claim); err != nil {
			p.redial(err)
		}
		return
	}
	switch p.choice.source = p.backend.LocalAddr(); {
	case p.backend.seen&unix.EPOLLERR != 0:
		p.redial(cmp.Or(p.backend.Err(), error(unix.ECONNRESET)))
	case p.choice.source == claim.upstream.Address:
		p.redial(unix.ECONNREFUSED) // Nothing listens on this local port, so TCP has connected the socket to itself.
	case claim.BackendTLS != nil:
		p.originate(claim)
	default:
		p.connected()
	}
}

// interruption returns the reason to stop waiting, if there is one: the session or the claim has ended, or the deadline
// has passed. claim may be nil.
func (p *pair) interruption(claim *Claim) error {
	switch {
	case p.ctx.Err() != nil:
		return p.ctx.Err()
	case claim != nil && claim.ctx.Err() != nil:
		return claim.ctx.Err()
	case p.isDue():
		return os.ErrDeadlineExceeded
	}
	return nil
}

// connected gives the claim to the session, and begins to relay.
func (p *pair) connected() {
	claim := p.choice.claim
	claim.succeeded()
	if err := claim.markConnected(p.choice.source); err != nil {
		p.redial(err)
		return
	}
	p.claim, p.choice = claim, backendChoice{}
	p.start(claim.ProxyHeader.Header(p.session.client, p.server))
}

// redial gives up on the picked backend, and picks another unless the session has ended.
func (p *pair) redial(err error) {
	choice, failed := &p.choice, p.choice.claim
	p.close(&p.backend, true)
	failed.failed(err)
	choice.release()
	if p.ctx.Err() != nil {
		p.refuse("")
		return
	}
	choice.tried = append(choice.tried, failed.upstream)
	choice.claim, p.phase = choice.picker.Pick(p.session.client, choice.tried), picked
	p.wake() // The next step runs on another goroutine, so a long run of dials that fail at once does not hold up the poller.
}
