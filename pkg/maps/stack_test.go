package maps

import (
	"fmt"
	"testing"

	"github.com/cilium/ebpf/asm"
)

// function is what one BPF function adds to a chain of calls.
type function struct {
	stackBytes int
	callees    []string // callbacks too
}

func functionsOf(code asm.Instructions) map[string]*function {
	all := map[string]*function{}
	var f *function
	for i, ins := range code {
		if name := ins.Symbol(); name != "" {
			f = &function{}
			all[name] = f
		}
		class := ins.OpCode.Class()
		switch {
		case ins.IsFunctionReference():
			f.callees = append(f.callees, ins.Reference())
		case class.IsStore() && ins.Dst == asm.RFP:
			f.stackBytes = max(f.stackBytes, -int(ins.Offset))
		case class.IsALU() && ins.Src == asm.RFP: // an address, whose offset is added next
			f.stackBytes = max(f.stackBytes, -int(code[i+1].Constant))
		}
	}
	return all
}

// deepestChain adds up stack frames as Linux 6.1 does: each is a multiple of 32
// bytes, and none is empty.
func deepestChain(functions map[string]*function, name string) (bytes int, chain string) {
	for _, callee := range functions[name].callees {
		if b, c := deepestChain(functions, callee); b > bytes {
			bytes, chain = b, ", "+c
		}
	}
	own := (max(functions[name].stackBytes, 1) + 31) / 32 * 32
	return own + bytes, fmt.Sprint(name, " ", functions[name].stackBytes, chain)
}

// Later kernels allow more, so loading the programs here would not show it.
func TestTheStackFitsLinux61(t *testing.T) {
	spec, err := loadBpf()
	must(t, err)
	for name, program := range spec.Programs {
		bytes, chain := deepestChain(functionsOf(program.Instructions), name)
		t.Logf("%d bytes: %s", bytes, chain)
		if bytes > 512 {
			t.Errorf("%s needs more than 512 bytes of stack", name)
		}
	}
}
