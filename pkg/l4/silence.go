package l4

import (
	stdmaps "maps"
	"slices"
	"time"

	"github.com/lbd/lbd/pkg/maps"
)

// Tests shorten these.
var (
	// maxSilence is how long a client may send nothing before it is asked.
	maxSilence = 30 * time.Second
	// giveUpAfter is how long the clients of a backend that is being reset have to answer.
	giveUpAfter = 10 * time.Second
)

const (
	// askedPerUpkeep bounds the flows of each kind that are sent a keep-alive in one upkeep.
	askedPerUpkeep = 1000
	// doubtAfter is the silence after which another node may be getting a flow's packets.
	// It covers the upkeep that follows an answer.
	doubtAfter = 2 * upkeepInterval
)

// doubt is about a backend whose silent flows wait for their reset.
type doubt struct {
	reason      ResetReason
	first, last time.Time // that any was spared
}

// flowsMayMove reports whether another node may take this one's packets. The caller holds mu.
func (b *Balancer) flowsMayMove() bool {
	return b.syncing.options != nil || slices.ContainsFunc(b.frontends, func(f *frontend) bool { return f.service.VIP != VIPLocal })
}

// askSilentEnds finds the connections that have ended unseen, and which would count until
// their idle timeout. An end that has lost its socket answers a keep-alive with a reset, and
// that ends the flow. Among peers it asks every client, since the answer also shows which
// node is to carry the flow.
func (k *kernel) askSilentEnds(amongPeers bool) error {
	open := maps.SilentDirect
	if amongPeers {
		open = maps.SilentOpen
	}
	for kind, asks := range map[maps.SilenceKind][]func(maps.Flow){
		open:                      {k.askClient},
		maps.SilentFinishing:      {k.askClient},
		maps.SilentUnacknowledged: {k.askBackend},
		maps.SilentHalfClosed:     {k.askBackend, k.askClient},
	} {
		flows, err := k.maps.Silent(kind, maxSilence, askedPerUpkeep)
		if err != nil {
			return err
		}
		for _, ask := range asks {
			for _, flow := range flows {
				ask(flow)
			}
		}
	}
	return nil
}

// askBackend is for NAT flows. A backend that cannot be reached is left to its probes.
func (k *kernel) askBackend(flow maps.Flow) {
	_ = k.sender.KeepAlive(flow.Source, flow.Target.Backend, flow.BackendExpects, flow.ClientExpects)
}

func (k *kernel) askClient(flow maps.Flow) {
	// A client that cannot be reached is left to a timeout.
	_ = k.sender.KeepAlive(flow.Target.Address, flow.Client, flow.ClientExpects, flow.BackendExpects)
}

// askSpared stands in for the reset of flows that may be alive and well on another
// node. Only the node that gets a client's answer goes on to reset it, and only if it
// too has given up on the backend. So a node that is cut off harms nothing.
func (k *kernel) askSpared(spared []maps.Entry, backends resetting) error {
	now, again := time.Now(), 0
	var lost []maps.EntryID
	for _, entry := range spared {
		d, known := k.doubts[entry.Target]
		if !known {
			d = doubt{reason: backends[entry.Target], first: now}
		}
		repeat := d.first != now
		if repeat && d.last != now && now.Sub(d.last) < upkeepInterval/2 {
			continue // an Apply between two upkeeps
		}
		d.last = now
		k.doubts[entry.Target] = d

		// A copy stays for as long as its backend may come back: the answer went elsewhere.
		_, mayReturn := backends[entry.Target]
		switch unanswered := entry.Target.UDP || min(now.Sub(d.first), entry.Idle) >= giveUpAfter; {
		case unanswered && entry.Copy && mayReturn:
		case unanswered:
			lost = append(lost, entry.ID)
		case !repeat:
			k.askClient(entry.Flow)
		case again < askedPerUpkeep:
			again++
			k.askClient(entry.Flow)
		}
	}
	stdmaps.DeleteFunc(k.doubts, func(_ maps.TargetKey, d doubt) bool { return now.Sub(d.last) > doubtAfter })
	return k.maps.Forget(lost)
}
