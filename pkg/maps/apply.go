package maps

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lbd/lbd/internal/limit"
)

// Apply writes config to the maps, changing only what differs. Forwarding works after every step, so the process may be killed in the middle.
//
// A target that config leaves out is retired: it takes no new flows, and its existing flows continue until [Maps.Abort] ends them.
func (m *Maps) Apply(config Config) error {
	m.mu.Lock()
	defer m.mu.Unlock()

	if err := m.check(config); err != nil {
		return err
	}
	placed, err := m.placeFrontends(config.Frontends)
	if err != nil {
		return err
	}
	if err := m.setNATPorts(config.NATPorts); err != nil {
		return fmt.Errorf("write the NAT ports: %w", err)
	}
	settings := m.settings
	settings.NoVlans = !config.VLANs
	if err := m.setSettings(settings); err != nil {
		return err
	}
	if err := m.setConnectionLog(config.Frontends); err != nil {
		return err
	}
	// setRoutes also writes the list of attached interfaces. It must come before the frontends, or replies
	// that arrive on a new interface would go to the host.
	if err := m.setRoutes(config); err != nil {
		return fmt.Errorf("write the routes: %w", err)
	}
	if err := m.setFloating(config.Frontends); err != nil {
		return fmt.Errorf("write the floating sources: %w", err)
	}
	if err := m.setFrontends(config.Frontends, placed); err != nil {
		return err
	}
	m.freeHops()
	m.listHostPorts()
	return nil
}

// FullError is the error of an Apply that has more targets than the maps can hold.
type FullError struct {
	// Excess holds the new targets that found no room.
	Excess  []TargetKey
	targets int
}

func (e *FullError) Error() string {
	return fmt.Sprintf("%d pairs of a listen address and a backend; at most %d fit, and removed ones count until their flows have gone",
		e.targets, limit.Targets)
}

// check refuses what would not fit, before anything is written.
func (m *Maps) check(config Config) error {
	if len(config.Links) > limit.Interfaces {
		return fmt.Errorf("%d interfaces to attach to; at most %d fit", len(config.Links), limit.Interfaces)
	}
	if len(config.NATPorts) > len(bpfNatPorts{}.Ports) {
		return fmt.Errorf("%d NAT ports; list each at most once", len(config.NATPorts))
	}

	full := &FullError{targets: len(m.targets)}
	for _, f := range config.Frontends {
		if err := f.check(m.frontends[f.Listener]); err != nil {
			return fmt.Errorf("%v: %w", f.Address, err)
		}
		for _, t := range f.Targets {
			if key := (TargetKey{f.Listener, t.Backend}); m.targets[key] == nil {
				if full.targets++; full.targets > limit.Targets {
					full.Excess = append(full.Excess, key)
				}
			}
		}
	}
	if len(full.Excess) > 0 {
		return full
	}
	return nil
}

// check refuses a frontend that would not fit. held is what the maps hold for it now, or nil.
func (f *Frontend) check(held *frontend) error {
	members := 0
	for _, t := range f.Targets {
		if len(t.Note) > limit.NoteBytes {
			return fmt.Errorf("the note of %v has %d bytes; at most %d fit", t.Backend, len(t.Note), limit.NoteBytes)
		}
		if t.Weight > 0 {
			members++
		}
	}

	switch {
	case len(f.Sources) > limit.Sources:
		return fmt.Errorf("%d source addresses; at most %d fit", len(f.Sources), limit.Sources)
	case members > limit.Backends:
		return fmt.Errorf("%d backends take connections; at most %d fit", members, limit.Backends)
	case f.IdleTimeout < limit.MinIdleTimeout || f.IdleTimeout > limit.MaxIdleTimeout:
		return fmt.Errorf("idle timeout %v is not from %v to %v", f.IdleTimeout, limit.MinIdleTimeout, limit.MaxIdleTimeout)
	case members > 0 && len(f.Table) != int(bpfLimitMAGLEV_SIZE):
		return fmt.Errorf("the table has %d entries, not %d", len(f.Table), bpfLimitMAGLEV_SIZE)
	case held.has(f.Table) && members >= len(held.members):
	case slices.ContainsFunc(f.Table, func(entry uint16) bool { return int(entry) >= members && entry != NoTarget }):
		return fmt.Errorf("the table names more than the %d targets that have a weight", members)
	}
	return cmp.Or(f.Divert.check(f.Listener), checkPrefixes(f.Allow, limit.AllowedPrefixes, "allow"))
}

func (m *Maps) setNATPorts(ports []uint16) error {
	if slices.Equal(ports, m.natPorts) {
		return nil
	}
	record := &bpfNatPorts{Count: uint32(len(ports))}
	for i, port := range ports {
		record.Ports[i] = swapPort(port)
	}
	if err := m.objects.NatPorts.Put(singleKey, record); err != nil {
		return err
	}
	m.natPorts = slices.Clone(ports)
	return nil
}

// idPool hands out the lowest numbers that are not in use.
type idPool struct {
	used map[uint16]bool
	next uint16
}

// take returns the next free id. The caller must have checked that one is left.
func (s *idPool) take() uint16 {
	for s.used[s.next] {
		s.next++
	}
	s.used[s.next] = true
	return s.next
}
