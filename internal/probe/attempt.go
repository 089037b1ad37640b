package probe

import (
	"context"
	"net/netip"
	"runtime"
	"time"

	"github.com/lbd/lbd/internal/descriptor/rawtcp"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// attempt is one probe in progress. It records how far the probe has come, so that a goroutine can take it over from a batch.
type attempt struct {
	*Prober
	ctx             context.Context
	backend, target netip.AddrPort
	report          Report

	started time.Time
	socket  rawtcp.Socket
	// connected is set once the TCP handshake has succeeded.
	connected bool
	// reached is set if the target's own host accepted or refused the connection, and not after an ICMP error from a router or
	// from this node's firewall. It is worked out only for probes from the node's own address.
	reached bool
	// sent is how many bytes of the HTTP request a batch has sent.
	sent     int
	activity activityTracker
}

func (p *Prober) newAttempt(ctx context.Context, backend netip.AddrPort, report Report) *attempt {
	return &attempt{Prober: p, ctx: ctx, backend: backend, target: Target(p.health, backend), report: report}
}

// run makes the whole probe.
func (a *attempt) run() {
	if a.start() {
		a.await()
	}
}

// start begins the connection. If it cannot, it ends the probe and returns false.
func (a *attempt) start() bool {
	a.started = time.Now()
	err := a.connect()
	if err != nil {
		a.end(a.unconnected(err, false))
	}
	return err == nil
}

// await makes the rest of a probe that has started, and closes its socket.
func (a *attempt) await() {
	growStack()
	conn := newTCPConn(a.socket, a.target)
	defer conn.Close()
	// The time in a batch counts towards the timeout. As in withTimeout, a stall of the process uses up one step at most.
	timed, cancel := withTimeout(a.ctx, a.health.Timeout-min(time.Since(a.started), a.health.Timeout/timeoutSteps))
	defer cancel()
	defer context.AfterFunc(timed, func() { _ = conn.SetDeadline(a.started) })()
	a.activity.first = func(at time.Time) { a.tell(verdict{outcome: pool.Pending}, at) }

	v, err := a.ask(timed, conn)
	if err != nil {
		v = a.failed(err, timed.Err() != nil)
	}
	a.end(v)
}

func (a *attempt) ask(ctx context.Context, raw *tcpConn) (verdict, error) {
	if err := a.awaitHandshake(raw); err != nil {
		return a.unconnected(err, ctx.Err() != nil), nil
	}
	if err := WriteProxyHeader(raw, a.health); err != nil {
		return verdict{}, err
	}
	conn := &trackedConn{Conn: raw, activity: &a.activity}
	switch a.health.Type {
	case model.ProbeHTTP:
		v, err := a.askHTTP(ctx, conn)
		if err == nil {
			raw.resetOnClose() // The response has ended, so the backend has nothing left to send or to read.
		}
		return v, err
	case model.ProbeGRPC:
		return a.askGRPC(ctx, conn, a.target)
	default:
		a.activity.record() // For a TCP probe, the completed handshake is the answer.
		return verdict{outcome: pool.Passed}, nil
	}
}

// unconnected returns the verdict for a connection that could not be opened.
func (a *attempt) unconnected(err error, timedOut bool) verdict {
	if isShortage(err, a.target) {
		return verdict{pool.Unsent, "cannot probe: " + describe(err)}
	}
	a.activity.observe(0, err)
	return a.failed(err, timedOut)
}

// failed returns the verdict for a probe that ended with an error.
func (a *attempt) failed(err error, timedOut bool) verdict {
	return a.classify(err, !a.activity.finish().IsZero(), timedOut)
}

// end reports the verdict, unless the probe was stopped, or failed because its source address has left this node.
func (a *attempt) end(v verdict) {
	heard := a.activity.finish()
	if a.ctx.Err() == nil && (v.outcome == pool.Passed || !a.source.gone()) {
		a.tell(v, heard)
	}
}

func (a *attempt) tell(v verdict, heard time.Time) {
	a.report(pool.Probe{
		Address: a.backend, Source: a.source.Addr, Outcome: v.outcome, Detail: v.detail, Started: a.started, Heard: heard, Reached: a.reached,
	})
}

// growStack gives a new goroutine the stack that a probe needs. The runtime would otherwise double the stack
// several times during the probe, and adjust all its frames each time, which takes a twentieth of the probe's CPU time.
//
//go:noinline
func growStack() {
	var frame [6 << 10]byte
	runtime.KeepAlive(&frame)
}
