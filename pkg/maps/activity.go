package maps

import (
	"math"
	"sync/atomic"
	"time"
)

// Activity holds what [BalanceLeastLoad] knows of a target. It is not pinned, so it is counted afresh when Open loads new programs.
type Activity struct {
	// Requests counts the clients' packets that have payload. It halves every 2.56 s.
	Requests float64
	// Connections is how many are open, without copies. Settled follows Connections as slowly as Requests does.
	Connections, Settled float64
}

const (
	countOne         = float64(bpfActivityScaleCOUNT_ONE)
	decayStep        = uint32(bpfActivityScaleDECAY_STEP)
	activityHalfLife = time.Duration(bpfActivityScaleDECAY_STEP*bpfActivityScaleSTEPS_PER_HALF_LIFE) * tick
)

// encodeSample returns a count with the present time. See bpf/least_load.h.
func encodeSample(count float64, now uint32) uint64 {
	return uint64(now-now%decayStep)<<32 | uint64(min(count*countOne, math.MaxUint32))
}

// decodeSample returns a sample's count, and the fraction of a decaying value of that age that is left now.
func decodeSample(sample uint64, now uint32) (count, left float64) {
	age := (time.Duration(int32(now-now%decayStep-uint32(sample>>32))) * tick).Abs()
	return float64(uint32(sample)) / countOne, math.Exp2(-float64(age) / float64(activityHalfLife))
}

// Activity returns the activity of a target's flows. It leaves out what [Maps.SetRelayedActivity] has set.
func (m *Maps) Activity(key TargetKey) Activity {
	m.loadMu.Lock()
	defer m.loadMu.Unlock()
	t := m.targets[key]
	now, err := m.now()
	if t == nil || err != nil {
		return Activity{}
	}
	samples, load := &m.mmapped.activities[t.id], &m.mmapped.loads[t.id]
	flows := float64(max(0, int32(atomic.LoadUint32(&load.Flows)-atomic.LoadUint32(&load.Copies))))
	requests, requestsLeft := decodeSample(atomic.LoadUint64(&samples.Requests), now)
	settled, settledLeft := decodeSample(atomic.LoadUint64(&samples.Settled), now)
	return Activity{Requests: requests * requestsLeft, Connections: flows, Settled: flows + (settled-flows)*settledLeft}
}

// SetRelayedActivity sets the Requests and Settled of a target's proxied connections, which least-load adds to those of its
// flows. They age like the rest, so the caller must keep setting them. [Maps.SetRelayed] sets the number of connections.
func (m *Maps) SetRelayedActivity(key TargetKey, activity Activity) {
	m.loadMu.Lock()
	defer m.loadMu.Unlock()
	t := m.targets[key]
	if now, err := m.now(); t != nil && err == nil {
		samples := &m.mmapped.activities[t.id]
		atomic.StoreUint64(&samples.RelayedRequests, encodeSample(activity.Requests, now))
		atomic.StoreUint64(&samples.RelayedSettled, encodeSample(activity.Settled, now))
	}
}
