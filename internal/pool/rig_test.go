package pool_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/internal/pool"
)

var (
	epoch    = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	defaults = pool.Policy{Interval: time.Second, Rise: 2, DownAfter: 6 * time.Second, DrainTimeout: 20 * time.Second}
)

// outcomes spells a round of probes with a letter for each member. A dot is a
// probe that hangs, and I is one that the host accepts and the backend ignores.
var outcomes = map[rune]pool.Outcome{
	'P': pool.Passed, 'F': pool.Failed, 'X': pool.ShuttingDown,
	'B': pool.Broken, 'R': pool.Refused, 'S': pool.Silent, '~': pool.Pending, 'U': pool.Unsent, 'I': pool.Silent,
}

// rig drives Decide as the daemon does, on a clock of its own.
type rig struct {
	now      time.Time
	policy   pool.Policy
	members  []pool.Member
	leases   []pool.Lease
	listed   bool
	snapshot pool.Snapshot
}

func newRig(members int) *rig {
	r := &rig{now: epoch, policy: defaults}
	for range members {
		r.add(nil)
	}
	return r
}

func (r *rig) add(adopt *pool.Record) {
	address := netip.AddrPortFrom(netip.MustParseAddr("192.0.2.1"), uint16(len(r.members)+1))
	r.members = append(r.members, pool.Member{Name: address.String(), Address: address, Weight: 1, Adopt: adopt})
}

func (r *rig) decide(probes ...pool.Probe) {
	r.snapshot = pool.Decide(r.snapshot, pool.Signals{
		Policy: r.policy, Members: r.members, Counted: r.now, Probes: probes, Leases: r.leases, Listed: r.listed,
	}, r.now)
}

// probe returns a report that arrives now, of a probe that started age ago.
func (r *rig) probe(member int, outcome pool.Outcome, age time.Duration) pool.Probe {
	p := pool.Probe{Address: r.members[member].Address, Outcome: outcome, Detail: "bad", Started: r.now.Add(-age)}
	if outcome != pool.Silent && outcome != pool.Unsent {
		p.Heard = r.now
	}
	return p
}

func (r *rig) wait(d time.Duration) {
	for range d / pool.Tick {
		r.now = r.now.Add(pool.Tick)
		r.decide()
	}
}

// play runs rounds such as "PP PF*3". Each lets an interval pass, and then
// gives the members' reports.
func (r *rig) play(rounds string) {
	for round := range strings.FieldsSeq(rounds) {
		letters, count, _ := strings.Cut(round, "*")
		times := 1
		_, _ = fmt.Sscan(count, &times)
		for range times {
			r.wait(r.policy.Interval)
			var probes []pool.Probe
			for i, letter := range letters {
				if letter != '.' {
					p := r.probe(i, outcomes[letter], 0)
					p.Reached = letter == 'I'
					probes = append(probes, p)
				}
			}
			r.decide(probes...)
		}
	}
}

// restart begins again from the records, as a new process does.
func (r *rig) restart(downtime time.Duration) {
	r.members = slices.Clone(r.members)
	for i, b := range r.snapshot.Backends {
		r.members[i].Adopt = &b.Record
	}
	r.snapshot, r.now = pool.Snapshot{}, r.now.Add(downtime)
	r.decide()
}

// pause lets time pass with no decision, as SIGSTOP does.
func (r *rig) pause(d time.Duration) {
	r.now = r.now.Add(d)
	r.decide()
}

// states spells the decision. "open" is draining but in use by fail-open, and
// "expired" is draining with its connections reset.
func (r *rig) states() string {
	var words []string
	for _, b := range r.snapshot.Backends {
		switch {
		case b.FailOpen:
			words = append(words, "open")
		case b.Expired:
			words = append(words, "expired")
		default:
			words = append(words, string(b.State))
		}
	}
	return strings.Join(words, " ")
}
