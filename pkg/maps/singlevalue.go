package maps

import (
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// singleValueMaps lists the one-element arrays that the programs reach with single_value, from
// bpf/base.h.
var singleValueMaps = []string{
	bpfMapClock, bpfMapFlowless, bpfMapHostPorts, bpfMapNatPorts, bpfMapNode, bpfMapOccupancy, bpfMapOneShotQueue, bpfMapSettings, bpfMapSpans, bpfMapTraceFilter,
}

// addressValuesDirectly rewrites each load of such a map into a load of its value's address, as for
// a global variable. Real global variables would not work, since the loader writes their initial
// values over what is pinned.
func addressValuesDirectly(spec *ebpf.CollectionSpec) {
	for _, program := range spec.Programs {
		for i := range program.Instructions {
			if ins := &program.Instructions[i]; ins.IsLoadFromMap() && slices.Contains(singleValueMaps, ins.Reference()) {
				ins.Src = asm.PseudoMapValue
			}
		}
	}
}
