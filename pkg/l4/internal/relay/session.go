package relay

import (
	"context"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/leastload"
)

// maxSweepPeriod bounds how late an idle session ends.
const maxSweepPeriod = time.Second

// direction is the way that payload travels.
type direction bool

const (
	toBackend direction = false
	toClient  direction = true
)

// session is one client's TCP connection or run of datagrams.
type session struct {
	position
	// ctx ends when the session is idle or its listener closes.
	ctx    context.Context
	cancel context.CancelFunc
	// claim counts the session against its backend. It is nil until a backend has been reached. The claim's context
	// ends when that backend's connections are reset. For UDP, it also ends when the session's ctx does.
	claim *Claim
	// recheck makes a TCP session check its whole state again. It is nil for UDP.
	recheck func()

	client netip.AddrPort
	// local is the address that the client connected to. For UDP it is zero unless the socket is bound to a wildcard.
	local   netip.Addr
	started time.Time
	// partial says that the connection began in another process.
	partial bool
	// received counts the client's payload, and sent the backend's.
	received, sent atomic.Uint64
	// outcome stays nil for a session that both sides close.
	outcome atomic.Pointer[outcome]
	// lastActive is the time from started to the latest payload. It is zero while
	// dialling, which has a timeout of its own.
	lastActive atomic.Int64
}

// wake calls recheck on a goroutine of its own, so the caller may hold any lock.
func (s *session) wake() {
	if s.recheck != nil {
		go s.recheck()
	}
}

// stop tells the session to end.
func (s *session) stop() {
	s.cancel()
	s.wake()
}

func (s *session) touch() { s.lastActive.Store(max(1, int64(time.Since(s.started)))) }

func (s *session) idleAt(now time.Time) time.Duration {
	last := time.Duration(s.lastActive.Load())
	if last == 0 {
		return 0
	}
	return max(now.Sub(s.started)-last, 0)
}

// record notes that n bytes have arrived.
func (s *session) record(way direction, n int) {
	s.touch()
	u := s.claim.upstream
	u.packets.Add(1)
	u.bytes.Add(uint64(n))
	if way == toClient {
		u.replies.Add(1)
		s.sent.Add(uint64(n))
	} else {
		s.received.Add(uint64(n))
		if isUDP := s.recheck == nil; isUDP || leastload.IsRequest(n) {
			u.requests.Add(1)
		}
	}
}

// sessions holds the sessions of one listener, and ends idle sessions. It checks all of them periodically instead of
// keeping a timer per session, so relaying never resets a timer, and a new timeout applies to all sessions.
type sessions struct {
	idleTimeout atomic.Int64
	onEnd       atomic.Pointer[func(Summary)]

	ctx     context.Context
	cancel  context.CancelFunc
	sweeper sync.WaitGroup

	mu   sync.Mutex
	live set[*session]
}

func newSessions(idleTimeout time.Duration) *sessions {
	ctx, cancel := context.WithCancel(context.Background())
	all := &sessions{ctx: ctx, cancel: cancel}
	all.idleTimeout.Store(int64(idleTimeout))
	all.sweeper.Go(all.sweepUntilClosed)
	return all
}

// begin adds a new session, which the caller must end.
func (all *sessions) begin(s *session) {
	// The context is not a child of all.ctx, which would track every session a second time. close cancels each session in live.
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.started = time.Now()
	all.mu.Lock()
	defer all.mu.Unlock()
	all.live.add(s)
	if all.ctx.Err() != nil {
		s.cancel()
	}
}

func (all *sessions) end(s *session) {
	all.report(s)
	s.cancel()
	if s.claim != nil {
		s.claim.release()
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	all.live.remove(s)
}

func (all *sessions) done() (done []<-chan struct{}) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.live {
		done = append(done, s.ctx.Done())
	}
	return done
}

// close tells every session, present or future, to end.
func (all *sessions) close() {
	all.mu.Lock()
	all.cancel()
	for _, s := range all.live {
		s.endFor(resetByLBD, reasonListenerClosed)
		s.stop()
	}
	all.mu.Unlock()
	all.sweeper.Wait()
}

func (all *sessions) wake() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.live {
		s.wake()
	}
}

func (all *sessions) sweepUntilClosed() {
	for {
		period := maxSweepPeriod
		if timeout := time.Duration(all.idleTimeout.Load()); timeout > 0 {
			all.sweep(timeout)
			period = min(period, timeout/4)
		}
		select {
		case <-all.ctx.Done():
			return
		case <-time.After(period):
		}
	}
}

func (all *sessions) sweep(timeout time.Duration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	now := time.Now()
	for _, s := range all.live {
		if s.idleAt(now) >= timeout {
			s.endWith(idledOut)
			s.stop()
		}
	}
}
