package maps

import (
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// soleMaps are the arrays of one value that the programs reach by sole, in bpf/base.h.
var soleMaps = []string{bpfMapClock, bpfMapNatPorts, bpfMapNode, bpfMapOccupancy, bpfMapOneShotQueue, bpfMapSettings, bpfMapSpans}

// addressDirectly has each load of such a map yield its value, as the load of a global
// variable does. Real variables would not do: a loader writes their initial values
// over what is pinned.
func addressDirectly(spec *ebpf.CollectionSpec) {
	for _, program := range spec.Programs {
		for i := range program.Instructions {
			if ins := &program.Instructions[i]; ins.IsLoadFromMap() && slices.Contains(soleMaps, ins.Reference()) {
				ins.Src = asm.PseudoMapValue
			}
		}
	}
}
