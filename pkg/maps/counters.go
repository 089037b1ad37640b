package maps

import (
	"fmt"
)

// Counters is what the data path has counted since its maps were made.
type Counters struct {
	// Flows is how many flows are half-open or open now.
	Flows int
	// Refused counts the TCP connections that got a reset for want of a backend.
	Refused uint64
	// Drops counts dropped packets by reason, such as "no_flow".
	Drops map[string]uint64
	// Traffic has an entry for each target that is not retired.
	Traffic map[TargetKey]Traffic
}

// Traffic is what the data path has forwarded for one target.
type Traffic struct {
	// Packets and Bytes count both directions, from the IP header on.
	Packets, Bytes uint64
	// Opened counts new flows, but for the TCP ones that [Maps.HandOver] takes.
	Opened uint64
	// Replies counts the backend's packets that had payload.
	Replies uint64
}

// dropNames holds the reasons as metrics show them.
var dropNames = [bpfDropDROP_REASONS]string{
	bpfDropDROP_MALFORMED:    "malformed",
	bpfDropDROP_FRAGMENT:     "fragment",
	bpfDropDROP_NO_FLOW:      "no_flow",
	bpfDropDROP_NO_BACKEND:   "no_backend",
	bpfDropDROP_REFUSED:      "no_backend",
	bpfDropDROP_ABORTED:      "reset",
	bpfDropDROP_TABLE_FULL:   "table_full",
	bpfDropDROP_NO_NAT_PORT:  "no_nat_port",
	bpfDropDROP_NO_ROUTE:     "no_route",
	bpfDropDROP_TOO_BIG:      "too_big",
	bpfDropDROP_KERNEL_ERROR: "kernel_error",
}

// Counters reads the counters, and adds up those of all CPUs.
func (m *Maps) Counters() (Counters, error) {
	m.mu.Lock()
	defer m.mu.Unlock()

	var occupancy bpfOccupancy
	if err := m.objects.Occupancy.Lookup(only, &occupancy); err != nil {
		return Counters{}, fmt.Errorf("read the flow count: %w", err)
	}
	counters := Counters{Flows: int(int32(occupancy.Flows)), Drops: map[string]uint64{}, Traffic: map[TargetKey]Traffic{}}

	for reason, name := range dropNames {
		var perCPU []uint64
		if err := m.objects.Drops.Lookup(uint32(reason), &perCPU); err != nil {
			return Counters{}, fmt.Errorf("read the drop counters: %w", err)
		}
		for _, count := range perCPU {
			counters.Drops[name] += count
			if bpfDrop(reason) == bpfDropDROP_REFUSED {
				counters.Refused += count
			}
		}
	}

	for key, t := range m.targets {
		if t.retired {
			continue
		}
		var perCPU []bpfTraffic
		if err := m.objects.Traffic.Lookup(uint32(t.id), &perCPU); err != nil {
			return Counters{}, fmt.Errorf("read the counters of %v: %w", key.Backend, err)
		}
		var sum Traffic
		for _, cpu := range perCPU {
			sum.Packets += cpu.Packets
			sum.Bytes += cpu.Bytes
			sum.Opened += cpu.Opened
			sum.Replies += cpu.Replies
		}
		counters.Traffic[key] = sum
	}
	return counters, nil
}
