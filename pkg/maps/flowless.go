package maps

import (
	"net/netip"
	"slices"
	"sync/atomic"
)

// flowless returns the flag that lets a frontend's packets skip the flow table; see bpf/divert.h. Only Collect sets it. It
// must be cleared before anything can give the frontend a flow: a change of its divert rules, or a copy from a peer.
//
// The flags belong to this process's programs, so a process must attach those before it changes the frontends.
func (m *Maps) flowless(frontendID uint16) *bool {
	return &m.mmapped.flowless[0].OfFrontend[frontendID]
}

// divertsAll reports whether no connection can open a flow, not even while lbd is stopped.
func (f *Frontend) divertsAll() bool {
	d := f.Divert
	isEveryone := func(p netip.Prefix) bool { return p.Bits() == 0 && p.Contains(f.Address.Addr()) }
	return d != nil && !d.Passthrough &&
		(slices.ContainsFunc(d.Always, isEveryone) || d.Percent == 100 && slices.ContainsFunc(d.prefixes(), isEveryone))
}

// expectFlows must be called before a frontend stops diverting every connection.
func (m *Maps) expectFlows(f *frontend) {
	f.divertsAll, *m.flowless(f.id) = false, false
}

// mayBecomeFlowless reports whether a frontend that diverts every connection still uses the flow table, although it has no
// open flow. Only a scan of the table can tell whether it has flows that have ended.
func (m *Maps) mayBecomeFlowless() bool {
	candidates := map[uint16]bool{}
	for _, f := range m.frontends {
		if f.divertsAll && !*m.flowless(f.id) {
			candidates[f.id] = true
		}
	}
	if len(candidates) == 0 {
		return false
	}
	for _, t := range m.targets {
		if atomic.LoadUint32(&m.mmapped.loads[t.id].Flows) != 0 {
			delete(candidates, t.record.Frontend)
		}
	}
	return len(candidates) > 0
}

// markFlowless sets the flags. named is the set of targets that flows refer to.
func (m *Maps) markFlowless(named map[uint16]bool) {
	hasFlows := map[Listener]bool{}
	for id := range named {
		hasFlows[m.keys[id].Listener] = true
	}
	for listener, f := range m.frontends {
		*m.flowless(f.id) = f.divertsAll && !hasFlows[listener]
	}
}
