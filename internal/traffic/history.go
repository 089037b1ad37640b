package traffic

import (
	"net/netip"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// replyWait is how long a datagram may go without a reply. One unanswered datagram proves nothing, since the last one
// of a conversation normally gets no reply. A backend therefore counts as silent only if the clients send again at
// least replyWait later, and a further replyWait passes with no reply.
const replyWait = time.Second

// History is the latest [Reading] of both tiers' counters, together with the times at which the counters last grew. It
// is immutable: [History.Next] returns a new one. The zero value stands for the time before the first reading.
type History struct {
	Reading
	// At is when the reading was taken.
	At time.Time
	// activity holds when each backend's counters last grew. It leaves out the backends whose counters never have.
	activity    map[model.ServiceBackend]Activity
	lastPayload map[netip.AddrPort]time.Time
}

// Activity says when the counters between one service and one backend last grew.
type Activity struct {
	LastPacket, LastRefusal, LastUnanswered time.Time
	// sent is when the clients first sent a packet after the backend's latest reply.
	sent time.Time
	// sentAgain is when the clients first sent another packet, at least replyWait after sent.
	sentAgain time.Time
}

// Next returns the history after a further reading.
func (h *History) Next(path l4.Stats, proxy l7.Stats, now time.Time) *History {
	r := h.next(path, proxy)
	next := &History{
		Reading: *r, At: now,
		activity: make(map[model.ServiceBackend]Activity, len(h.activity)), lastPayload: make(map[netip.AddrPort]time.Time, len(h.lastPayload)),
	}
	notePayload := func(address netip.AddrPort, grown bool) {
		if grown {
			next.lastPayload[address] = now
		} else if at, ok := h.lastPayload[address]; ok && next.lastPayload[address].IsZero() {
			next.lastPayload[address] = at
		}
	}
	for was, is := range r.l4Since(&h.Reading) {
		notePayload(is.Address, is.Replies > was.Replies)
		if a := h.activity[keyOf(is)].next(was, is, now); a != (Activity{}) {
			next.activity[keyOf(is)] = a
		}
	}
	for key, b := range r.l7Backends {
		notePayload(b.Address, b.Replies > h.l7Backends[key].Replies)
	}
	return next
}

// Activity returns what is known of the traffic between a service and a backend.
func (h *History) Activity(service string, backend netip.AddrPort) Activity {
	return h.activity[model.ServiceBackend{Service: service, Address: backend}]
}

// SNIActivity returns the times of the latest packet and of the latest unanswered connection attempt for a backend of
// the named pool, over all services whose SNI routes lead to that pool.
func (h *History) SNIActivity(name string, backend netip.AddrPort) (latest Activity) {
	for _, key := range h.bySNI[model.PoolBackend{Pool: name, Address: backend}] {
		a := h.activity[key]
		latest.LastPacket, latest.LastUnanswered = pool.Later(latest.LastPacket, a.LastPacket), pool.Later(latest.LastUnanswered, a.LastUnanswered)
	}
	return latest
}

// LastPayload returns when a backend last sent payload through either tier.
func (h *History) LastPayload(backend netip.AddrPort) time.Time { return h.lastPayload[backend] }

func (a Activity) next(before, after *l4.BackendStats, now time.Time) Activity {
	if after.Packets > before.Packets {
		a.LastPacket = now
	}
	if after.Refused > before.Refused {
		a.LastRefusal = now
	}
	if after.Unanswered > before.Unanswered {
		a.LastUnanswered = now
	}
	switch {
	case after.Replies > before.Replies:
		a.sent, a.sentAgain = time.Time{}, time.Time{}
	case after.Packets <= before.Packets:
	case a.sent.IsZero():
		a.sent = now
	case a.sentAgain.IsZero() && now.Sub(a.sent) >= replyWait:
		a.sentAgain = now
	}
	return a
}

// Silent reports whether the clients keep sending to the backend and get no replies. It is meaningless under DSR and
// IPIP, where replies do not pass through this node.
func (a Activity) Silent(now time.Time) bool {
	return !a.sentAgain.IsZero() && now.Sub(a.sentAgain) >= replyWait
}
