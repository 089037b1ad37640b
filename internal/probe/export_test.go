package probe

import (
	"context"
	"net/netip"

	"github.com/lbd/lbd/internal/pool"
)

// MinBatch is how many probes it takes for them to be polled together.
const MinBatch = minBatch

// ProbeInBatch probes the backends together, and returns the reports for each.
func (p *Prober) ProbeInBatch(ctx context.Context, backends ...netip.AddrPort) [][]pool.Probe {
	reports, probes := make([][]pool.Probe, len(backends)), make([]*attempt, len(backends))
	for i, backend := range backends {
		probes[i] = p.newAttempt(ctx, backend, func(r pool.Probe) { reports[i] = append(reports[i], r) })
	}
	runBatch(probes)
	return reports
}

// PollAfter starts a probe, calls meanwhile, and then polls the probe as a batch does. It returns the reports.
func (p *Prober) PollAfter(ctx context.Context, backend netip.AddrPort, meanwhile func()) (reports []pool.Probe) {
	a := p.newAttempt(ctx, backend, func(r pool.Probe) { reports = append(reports, r) })
	if a.start() {
		meanwhile()
		new(batch).finish([]*attempt{a})
	}
	return reports
}
