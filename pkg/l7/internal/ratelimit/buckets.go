// Package ratelimit counts the requests of each client, in tables that all workers share.
package ratelimit

import (
	"cmp"
	"math"
	"sync"
	"time"
)

// Key is a hash of a client and of the limit that it is counted for. Clients must not be able to predict it.
type Key uint64

// Rate admits one request in each Interval, and lets a client get ahead of that schedule by up to Burst requests.
type Rate struct {
	Interval time.Duration
	Burst    int
}

const (
	// A table has sets*ways buckets. A key can use any bucket of one set.
	sets, ways = 1 << 15, 8
	// limited is the level of a bucket that has refused a request since it was last empty.
	limited = math.MaxInt
)

// Buckets is a table of leaky buckets. It has a fixed size of about 6 MiB, and is safe for concurrent use.
//
// A new client takes an empty bucket, or else the bucket in its set with the fewest requests. It passes over the buckets of
// clients that have been refused, so a flood of new addresses cannot erase their counts. If the set has no others, it takes
// the one that would be empty first. Refusing the new client would let one flood shut all new clients out of every route
// that has a rate limit, and leaving it uncounted would let one flood turn those limits off.
type Buckets struct {
	sets [sets]set
}

type set struct {
	sync.Mutex
	buckets [ways]bucket
}

type bucket struct {
	key Key
	// emptyAt is when the last admitted request will have leaked out.
	emptyAt time.Duration
	// level is the most requests that the bucket has held since it was last empty. After a refusal it is the constant limited.
	level int
}

// Take counts a request, unless the client is over its rate. now is the time since any fixed moment in the past.
func (t *Buckets) Take(key Key, rate Rate, now time.Duration) (admitted bool) {
	s := &t.sets[key%sets]
	s.Lock()
	defer s.Unlock()
	b := s.find(key)
	if b == nil {
		b = s.leastUsed(now)
		*b = bucket{key: key}
	}
	ahead := max(b.emptyAt-now, 0)
	if ahead > time.Duration(rate.Burst)*rate.Interval {
		b.level = limited
		return false
	}
	b.level = max(b.levelAt(now), int(ahead/rate.Interval)+1)
	b.emptyAt = now + ahead + rate.Interval
	return true
}

// Refund undoes a Take that admitted a request.
func (t *Buckets) Refund(key Key, rate Rate) {
	s := &t.sets[key%sets]
	s.Lock()
	defer s.Unlock()
	if b := s.find(key); b != nil {
		b.emptyAt -= rate.Interval
	}
}

func (s *set) find(key Key) *bucket {
	for i := range s.buckets {
		if s.buckets[i].key == key {
			return &s.buckets[i]
		}
	}
	return nil
}

func (s *set) leastUsed(now time.Duration) *bucket {
	least := &s.buckets[0]
	for i := range s.buckets {
		if b := &s.buckets[i]; cmp.Or(cmp.Compare(b.levelAt(now), least.levelAt(now)), cmp.Compare(b.emptyAt, least.emptyAt)) < 0 {
			least = b
		}
	}
	return least
}

func (b *bucket) levelAt(now time.Duration) int {
	if b.emptyAt <= now {
		return 0
	}
	return b.level
}
