package main

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// What Katran's balancer object holds when built with its default options.
const (
	katranProgram  = "balancer_ingress"
	katranRingSize = 65537
	katranIPv6     = 1 // a flag of a real
	// katranRateLimit is the new flows a second, on one CPU, above which Katran
	// forwards without adding to its table.
	katranRateLimit = 125_000
)

// katranStat is a key of Katran's map "stats", whose values are pairs.
type katranStat uint32

const (
	katranTable    katranStat = 512 + 0  // lookups, misses
	katranRate     katranStat = 512 + 2  // new flows in this second, its start
	katranFallback katranStat = 512 + 3  // packets that found no table for their CPU
	katranSent     katranStat = 512 + 17 // packets and bytes with XDP_TX
)

// katran is Katran's balancer with IPIP, programmed through its maps.
type katran struct {
	objects *ebpf.Collection
	site    site
}

// openKatran loads the object at path, with a flow table for each of the CPUs.
func openKatran(path string, cpus []int, s site) (target, error) {
	spec, err := ebpf.LoadCollectionSpec(path)
	if err != nil {
		return nil, fmt.Errorf("%w; -katran takes the path of Katran's balancer.bpf.o", err)
	}
	if err := checkKatranSpec(spec); err != nil {
		return nil, fmt.Errorf("%s: %w; -katran takes Katran's balancer.bpf.o, built with its default options", path, err)
	}
	objects, err := ebpf.NewCollection(spec)
	if err != nil {
		return nil, fmt.Errorf("load %s: %w", path, err)
	}
	k := &katran{objects: objects, site: s}
	if err := errors.Join(k.addTables(spec.Maps["lru_mapping"].InnerMap, cpus), k.addService()); err != nil {
		objects.Close()
		return nil, fmt.Errorf("fill the maps of %s: %w", path, err)
	}
	return k, nil
}

func checkKatranSpec(spec *ebpf.CollectionSpec) error {
	if spec.Programs[katranProgram] == nil {
		return fmt.Errorf("no program %s", katranProgram)
	}
	for _, name := range []string{"vip_map", "reals", "ch_rings", "ctl_array", "lru_mapping", "stats"} {
		if spec.Maps[name] == nil {
			return fmt.Errorf("no map %s", name)
		}
	}
	return nil
}

// addTables gives each CPU an LRU map with its share of the flows, as Katran's daemon does.
func (k *katran) addTables(template *ebpf.MapSpec, cpus []int) error {
	spec := template.Copy()
	spec.MaxEntries = uint32(tableFlows / len(cpus))
	for _, cpu := range cpus {
		table, err := ebpf.NewMap(spec)
		if err != nil {
			return err
		}
		if err := errors.Join(k.objects.Maps["lru_mapping"].Put(uint32(cpu), table), table.Close()); err != nil {
			return err
		}
	}
	return nil
}

// addService makes the site's VIP number 0, and its backends the reals from 1.
func (k *katran) addService() error {
	var (
		maps    = k.objects.Maps
		vip     [20]byte // address, port at 16, protocol at 18
		nextHop [8]byte
	)
	copy(vip[:], k.site.addr(k.site.vip().addr).AsSlice())
	binary.BigEndian.PutUint16(vip[16:], servicePort)
	vip[18] = unix.IPPROTO_TCP
	copy(nextHop[:], gatewayMAC[:])
	errs := []error{maps["vip_map"].Put(vip, uint64(0)), maps["ctl_array"].Put(uint32(0), nextHop)}

	for i := range backendCount {
		var backend [20]byte // address, flags at 16
		copy(backend[:], k.site.addr(k.site.backend(i).addr).AsSlice())
		if k.site.family == ipv6 {
			backend[16] = katranIPv6
		}
		errs = append(errs, maps["reals"].Put(uint32(i+1), backend))
	}

	slots, reals := make([]uint32, katranRingSize), make([]uint32, katranRingSize)
	for i := range uint32(katranRingSize) {
		slots[i], reals[i] = i, 1+i%backendCount
	}
	_, err := maps["ch_rings"].BatchUpdate(slots, reals, nil)
	return errors.Join(append(errs, err)...)
}

func (k *katran) program() program {
	return program{Program: k.objects.Programs[katranProgram], site: k.site}
}

// verify also zeroes the counters. That starts a new second for the rate
// limit, which a batch is too small to reach, so every new flow is inserted.
func (k *katran) verify(w work) error {
	sent, err1 := k.take(katranSent)
	table, err2 := k.take(katranTable)
	fallback, err3 := k.take(katranFallback)
	rate, err4 := k.take(katranRate)
	if err := errors.Join(err1, err2, err3, err4); err != nil {
		return fmt.Errorf("read the map stats: %w", err)
	}
	return checkCounters(
		counter{"packets sent", sent[0], uint64(w.packets)},
		counter{"packets without a table", fallback[0], 0},
		counter{"table misses", table[1], uint64(w.opened)},
		counter{"flows over the rate limit", max(rate[0], katranRateLimit) - katranRateLimit, 0},
	)
}

// take returns a statistic, summed over the CPUs, and zeroes it.
func (k *katran) take(key katranStat) (sum [2]uint64, err error) {
	stats := k.objects.Maps["stats"]
	var perCPU [][2]uint64
	if err := stats.Lookup(key, &perCPU); err != nil {
		return sum, err
	}
	for _, pair := range perCPU {
		sum[0] += pair[0]
		sum[1] += pair[1]
	}
	clear(perCPU)
	return sum, stats.Put(key, perCPU)
}

func (k *katran) Close() error {
	k.objects.Close()
	return nil
}
