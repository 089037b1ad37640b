package relay

import (
	"container/list"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/pkg/l4/internal/netview"
)

const (
	// portRest is how long a session's socket stays open after its last datagram, however
	// the session ends. The kernel may give a closed socket's port to the next session at
	// once, and a late reply would then reach the wrong client.
	portRest = 2 * time.Second
	// oneShotRequests is 2 because glibc asks for A and AAAA records on one socket.
	oneShotRequests = 2
	// For evictingFor after an eviction, a session takes sessionFollowUps requests in a row
	// that each come within followUpGap of a reply. bpf/one_shot.h has the same figures.
	evictingFor      = 10 * time.Second
	sessionFollowUps = 3
	followUpGap      = 100 * time.Millisecond
	// reclaimBatch bounds the time that one shortage spends on closing sockets.
	reclaimBatch = 1024
)

var (
	errSessionsFull = errors.New("the listener has too many sessions")
	errNoPort       = errors.New("no local port is free")
)

// Ports shares the host's ephemeral ports and the process's descriptors among the UDP
// sessions of several listeners. Each session takes one of both. The zero value is ready.
//
// A session is one-shot while its client has sent at most two datagrams, and none after
// a reply, and its backend has not ended a silence of portRest. Once it has been silent
// for portRest it is evicted on need, the longest silent first. No other session is.
//
// A busy client often picks the source port of a recent query for a new one. If all those
// made longer sessions they would soon hold every port, so while sessions are being
// evicted, a request after a reply counts as a new query unless several come quickly.
type Ports struct {
	mu sync.Mutex
	// oneShots holds a *port for each one-shot session, the longest silent first.
	oneShots list.List
	// longer counts the other sessions, and resting the sockets of ended ones.
	longer, resting int
	evictedAt       time.Time
	// ephemeral is the size of the host's range, as it was at readAt.
	ephemeral int
	readAt    time.Time
}

// quota is one listener's part of [Ports], whose lock guards it.
type quota struct {
	sessions, maxSessions int
	oneShots              list.List
}

// port is one session's entry in [Ports], whose lock guards it.
type port struct {
	quota *quota
	// evict ends the session and closes its socket.
	evict func()
	// longer can be read without the lock, so that such sessions never take it.
	longer  atomic.Bool
	removed bool

	// The rest is for one-shot sessions only.
	requests, followUps int
	firstReply, active  time.Time
	inAll, inQuota      *list.Element
}

// makeRoom evicts what a new session of q needs, or says what has run out.
//
// Of what longer sessions leave, one-shot sessions keep half. They take up to three
// quarters if none has rested yet. The rest is for the host's own sockets and for TCP.
func (all *Ports) makeRoom(q *quota) error {
	var evicted []*port
	defer func() { evictAll(evicted) }()
	all.mu.Lock()
	defer all.mu.Unlock()

	if q.sessions >= q.maxSessions {
		evicted = all.takeRested(&q.oneShots, 1)
		if len(evicted) == 0 {
			return errSessionsFull
		}
	}
	limit, shortage := all.ephemeralPorts(), errNoPort
	if descriptors := descriptor.ForClients(); descriptors < limit {
		limit, shortage = descriptors, descriptor.ErrReserved
	}
	room, used := limit-all.longer, all.oneShots.Len()+all.resting
	rested := all.takeRested(&all.oneShots, min(used+1-room/2, reclaimBatch))
	evicted = append(evicted, rested...)
	if used-len(rested) >= room*3/4 {
		return shortage
	}
	return nil
}

// reclaim is for when ports or descriptors have run out because others took the rest.
// It reports whether it freed any.
func (all *Ports) reclaim() bool {
	all.mu.Lock()
	evicted := all.takeRested(&all.oneShots, reclaimBatch)
	all.mu.Unlock()
	evictAll(evicted)
	return len(evicted) > 0
}

func evictAll(ports []*port) {
	for _, p := range ports {
		p.evict()
	}
}

// takeRested removes up to n sessions for the caller to evict, once it has released mu.
func (all *Ports) takeRested(from *list.List, n int) (taken []*port) {
	for len(taken) < n && from.Len() > 0 {
		p := from.Front().Value.(*port)
		if time.Since(p.active) < portRest {
			break
		}
		all.remove(p)
		taken = append(taken, p)
		all.evictedAt = time.Now()
	}
	return taken
}

// ephemeralPorts follows a change of the sysctl within a second. The caller holds mu.
func (all *Ports) ephemeralPorts() int {
	if time.Since(all.readAt) > time.Second {
		all.readAt = time.Now()
		if first, last, err := netview.EphemeralPorts(); err == nil {
			all.ephemeral = int(last-first) + 1
		} else if all.ephemeral == 0 {
			all.ephemeral = math.MaxUint16
		}
	}
	return all.ephemeral
}

// add enters a session whose client has sent one datagram. If it takes the place of
// another, it is of the same kind as that.
func (all *Ports) add(q *quota, replaces *port, evict func()) *port {
	all.mu.Lock()
	defer all.mu.Unlock()
	p := &port{quota: q, evict: evict, requests: 1, active: time.Now()}
	p.inAll, p.inQuota = all.oneShots.PushBack(p), q.oneShots.PushBack(p)
	q.sessions++
	if replaces != nil {
		p.requests = replaces.requests
		if replaces.longer.Load() {
			all.promote(p)
		}
	}
	return p
}

// noteRequest records a further datagram from the client, and reports false if the
// session has been evicted. arrival returns when the host received the datagram: it may
// have waited in the listener's queue while the reply to the first went out.
func (all *Ports) noteRequest(p *port, arrival func() time.Time) bool {
	return all.note(p, func() bool {
		if !p.firstReply.IsZero() && arrival().After(p.firstReply) {
			return p.askAgain() || time.Since(all.evictedAt) >= evictingFor
		}
		p.requests++
		return p.requests > oneShotRequests
	})
}

// askAgain starts another exchange, and reports whether enough have followed each other quickly.
func (p *port) askAgain() bool {
	p.followUps++
	if time.Since(p.active) >= followUpGap {
		p.followUps = 0
	}
	p.requests, p.firstReply = 1, time.Time{}
	return p.followUps >= sessionFollowUps
}

// noteReply records a datagram from the backend, before it is passed on.
func (all *Ports) noteReply(p *port) {
	all.note(p, func() bool {
		if p.firstReply.IsZero() {
			p.firstReply = time.Now()
		}
		return time.Since(p.active) >= portRest
	})
}

func (all *Ports) note(p *port, makesLonger func() bool) bool {
	if p.longer.Load() {
		return true
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	switch {
	case p.removed:
		return false
	case p.longer.Load():
	case makesLonger():
		all.promote(p)
	default:
		p.active = time.Now()
		all.oneShots.MoveToBack(p.inAll)
		p.quota.oneShots.MoveToBack(p.inQuota)
	}
	return true
}

// release removes a session that has ended after the given silence, unless it was
// evicted. Its socket is closed when the rest is over, which may be after its listener.
func (all *Ports) release(p *port, silence time.Duration, backend socket) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if p.removed {
		return
	}
	all.remove(p)
	all.resting++
	time.AfterFunc(portRest-silence, func() {
		abort(backend)
		all.mu.Lock()
		defer all.mu.Unlock()
		all.resting--
	})
}

// promote makes a one-shot session a longer one. The caller holds mu.
func (all *Ports) promote(p *port) {
	all.unlist(p)
	p.longer.Store(true)
	all.longer++
}

// remove forgets a session. The caller holds mu.
func (all *Ports) remove(p *port) {
	if p.longer.Load() {
		all.longer--
	} else {
		all.unlist(p)
	}
	p.quota.sessions--
	p.removed = true
}

func (all *Ports) unlist(p *port) {
	all.oneShots.Remove(p.inAll)
	p.quota.oneShots.Remove(p.inQuota)
}
