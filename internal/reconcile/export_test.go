package reconcile

import (
	"time"

	"github.com/lbd/lbd/internal/pool"
)

const AdmissionRetry = admissionRetry

var EncodeNote = encodeNote

func (r *Reconciler) ReadTraffic() { r.readTraffic() }

// RunningPool returns the pool itself, and not a copy.
func (r *Reconciler) RunningPool(name string) *PoolState { return r.plan.Pool(name) }

// DecideAt decides every pool at a time of the test's choosing.
func (r *Reconciler) DecideAt(reports map[string][]pool.Probe, now time.Time) {
	r.decidePools(r.plan.Pools, reports, now)
}

// ToggleWeight changes a backend's weight, and makes the pass that a probe's report would.
func (r *Reconciler) ToggleWeight(name string) {
	r.plan.Pool(name).members[0].Weight ^= 1
	_ = r.pass(onReport)
}
