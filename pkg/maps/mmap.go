package maps

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// mmapped holds the arrays that are mapped into this process. The data path
// writes them at any time.
type mmapped struct {
	flows      []bpfFlow
	tags       []bpfTags
	loads      []bpfLoad
	health     []bpfHealth
	marks      []bpfMarks
	carriers   []bpfCarriers
	inbox      []bpfCopy
	activities []bpfActivity
	flowless   []bpfFlowless  // has one element
	hostPorts  []bpfHostPorts // has one element

	mappings [][]byte
}

func (s *mmapped) mapInto(maps *bpfMaps) error {
	return errors.Join(
		mapArray(s, &s.flows, maps.Flows, unix.PROT_READ),
		mapArray(s, &s.tags, maps.Tags, unix.PROT_READ),
		mapArray(s, &s.loads, maps.Loads, unix.PROT_READ|unix.PROT_WRITE),
		mapArray(s, &s.health, maps.Health, unix.PROT_READ|unix.PROT_WRITE),
		mapArray(s, &s.marks, maps.Marks, unix.PROT_READ|unix.PROT_WRITE),
		mapArray(s, &s.carriers, maps.Carriers, unix.PROT_READ|unix.PROT_WRITE),
		mapArray(s, &s.inbox, maps.Inbox, unix.PROT_READ|unix.PROT_WRITE),
		mapArray(s, &s.activities, maps.Activities, unix.PROT_READ|unix.PROT_WRITE),
		mapArray(s, &s.hostPorts, maps.HostPorts, unix.PROT_READ|unix.PROT_WRITE),
		mapArray(s, &s.flowless, maps.Flowless, unix.PROT_READ|unix.PROT_WRITE),
	)
}

func mapArray[T bpfFlow | bpfTags | bpfLoad | bpfHealth | bpfMarks | bpfCarriers | bpfCopy | bpfActivity | bpfFlowless | bpfHostPorts](
	s *mmapped, into *[]T, array *ebpf.Map, protection int,
) error {
	count := int(array.MaxEntries())
	memory, err := unix.Mmap(array.FD(), 0, count*int(array.ValueSize()), protection, unix.MAP_SHARED)
	if err != nil {
		return fmt.Errorf("map %v into memory: %w", array, err)
	}
	s.mappings = append(s.mappings, memory)
	*into = unsafe.Slice((*T)(unsafe.Pointer(&memory[0])), count)
	return nil
}

func (s *mmapped) unmap() error {
	var errs []error
	for _, memory := range s.mappings {
		errs = append(errs, unix.Munmap(memory))
	}
	*s = mmapped{}
	return errors.Join(errs...)
}
