package probe

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

const (
	// minBatch is the fewest probes that are worth polling together, and maxBatch the most that start together.
	minBatch, maxBatch = 4, 32
	// peekSize is the size of the largest response that a batch judges itself.
	peekSize = 2 << 10
	// minPolledTimeout is the shortest timeout of a polled probe. All the rounds then fit into the timeout's first step.
	minPolledTimeout = timeoutSteps * 10 * time.Millisecond
)

// pollPauses holds the pause before each round in which a batch polls its sockets.
var pollPauses = [...]time.Duration{0, time.Millisecond, time.Millisecond, 2 * time.Millisecond, 4 * time.Millisecond}

// batch runs probes that start together. A goroutine with its timers and its place in Go's poller adds a third to the cost of a plain
// probe, and most backends answer within a few milliseconds. So one goroutine polls the sockets of all plain probes a few times, with
// calls that never wait. Any probe that this does not finish continues on a goroutine of its own.
type batch struct {
	goroutines sync.WaitGroup
	peeked     peekedInput
}

// runBatch makes the probes, and returns when all have ended.
func runBatch(probes []*attempt) {
	var b batch
	var polled []*attempt
	for _, a := range probes {
		if len(probes) < minBatch || !a.plain() || a.health.Timeout < minPolledTimeout {
			b.goroutines.Go(a.run)
		} else if a.start() {
			polled = append(polled, a)
		}
	}
	b.finish(polled)
}

// finish polls probes that have started, and returns when all of the batch's probes have ended.
func (b *batch) finish(polled []*attempt) {
	defer b.goroutines.Wait()
	for i := 0; i < len(pollPauses) && len(polled) > 0; i++ {
		time.Sleep(pollPauses[i])
		polled = slices.DeleteFunc(polled, b.poll)
	}
	for _, a := range polled {
		b.goroutines.Go(a.await)
	}
}

// errNeedsGoroutine means that a probe needs more than one write and one read, or that its request or response is malformed.
var errNeedsGoroutine = errors.New("the probe needs a goroutine")

// poll takes a probe's next step, if that needs no waiting. It reports whether the probe has left the batch.
func (b *batch) poll(a *attempt) (left bool) {
	v, err := b.step(a)
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return false
	case errors.Is(err, errNeedsGoroutine):
		b.goroutines.Go(a.await)
		return true
	case err != nil && !a.connected:
		v = a.unconnected(err, false)
	case err != nil:
		a.activity.observe(0, err)
		v = a.failed(err, false)
	default:
		a.activity.record()
	}
	a.socket.Close(false) // An HTTP response is still unread, so this sends a reset.
	a.end(v)
	return true
}

// step returns the probe's verdict, or EAGAIN if the backend's next packet is yet to come.
func (b *batch) step(a *attempt) (verdict, error) {
	if a.health.Type == model.ProbeTCP {
		err := a.checkHandshake(nil)
		if err == nil {
			_, _ = a.socket.Receive(b.peeked.buffer[:]) // If the backend's greeting stayed unread, the close would send a reset.
		}
		return verdict{outcome: pool.Passed}, err
	}
	request, err := a.requestFor(a.target)
	switch {
	case err != nil:
		return verdict{}, errNeedsGoroutine
	case !a.connected:
		return verdict{}, cmp.Or[error](a.checkHandshake(request.text), syscall.EAGAIN)
	case a.sent < len(request.text):
		return verdict{}, errNeedsGoroutine
	}
	n, err := a.socket.Peek(b.peeked.buffer[:])
	if n == 0 {
		return verdict{}, cmp.Or(err, io.EOF)
	}
	b.peeked.reset(n)
	v, err := a.judgeResponse(request, &b.peeked)
	if err != nil || b.peeked.exhausted {
		return verdict{}, errNeedsGoroutine
	}
	return v, nil
}

// peekedInput reads the input that has arrived so far, and notes whether its reader has asked for more.
type peekedInput struct {
	buffer    [peekSize]byte
	unread    bytes.Reader
	exhausted bool
}

func (p *peekedInput) reset(size int) {
	p.unread.Reset(p.buffer[:size])
	p.exhausted = false
}

func (p *peekedInput) Read(into []byte) (int, error) {
	p.exhausted = p.unread.Len() == 0
	return p.unread.Read(into)
}
