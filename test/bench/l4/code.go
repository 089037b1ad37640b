package main

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// wrapperSpec describes a program that overwrites the packet with the next of
// "frames" and tail-calls "target".
func (s site) wrapperSpec(loadFlags uint32) *ebpf.CollectionSpec {
	return &ebpf.CollectionSpec{
		Maps: map[string]*ebpf.MapSpec{
			"frames": {Type: ebpf.Array, KeySize: 4, ValueSize: uint32(s.frameBytes()), MaxEntries: batchPackets, Flags: unix.BPF_F_MMAPABLE},
			"cursor": {Type: ebpf.Array, KeySize: 4, ValueSize: 4, MaxEntries: 1},
			"target": {Type: ebpf.ProgramArray, KeySize: 4, ValueSize: 4, MaxEntries: 1},
		},
		Programs: map[string]*ebpf.ProgramSpec{"wrapper": s.programSpec(s.wrapperCode(), loadFlags)},
	}
}

func (s site) wrapperCode() asm.Instructions {
	const ctx, source = asm.R6, asm.R7
	code := asm.Instructions{asm.Mov.Reg(ctx, asm.R1)}
	if s.hook == xdp {
		// Take off any header that the last run added. The call is made for
		// every target, so that its cost is part of the floor.
		code = append(code,
			asm.LoadMem(asm.R2, ctx, xdp.dataEnd, asm.Word),
			asm.LoadMem(asm.R3, ctx, xdp.data, asm.Word),
			asm.Sub.Reg(asm.R2, asm.R3),
			asm.Sub.Imm(asm.R2, int32(s.frameBytes())),
			asm.FnXdpAdjustHead.Call())
	}
	code = append(code,
		// source = &frames[cursor++]
		asm.LoadMapValue(asm.R1, 0, 0).WithReference("cursor"),
		asm.LoadMem(asm.R2, asm.R1, 0, asm.Word),
		asm.StoreMem(asm.RFP, -4, asm.R2, asm.Word),
		asm.Add.Imm(asm.R2, 1),
		asm.StoreMem(asm.R1, 0, asm.R2, asm.Word),
		asm.LoadMapPtr(asm.R1, 0).WithReference("frames"),
		asm.Mov.Reg(asm.R2, asm.RFP),
		asm.Add.Imm(asm.R2, -4),
		asm.FnMapLookupElem.Call(),
		asm.JEq.Imm(asm.R0, 0, "abort"),
		asm.Mov.Reg(source, asm.R0))
	code = append(code, s.loadPacket(asm.R2, ctx)...)
	for offset := int16(0); int(offset) < s.frameBytes(); offset += 8 {
		code = append(code,
			asm.LoadMem(asm.R0, source, offset, asm.DWord),
			asm.StoreMem(asm.R2, offset, asm.R0, asm.DWord))
	}
	return append(code,
		asm.Mov.Reg(asm.R1, ctx),
		asm.LoadMapPtr(asm.R2, 0).WithReference("target"),
		asm.Mov.Imm(asm.R3, 0),
		asm.FnTailCall.Call())
}

// loadPacket points dst at a whole frame, or jumps to "abort". It uses R4 and R5.
func (s site) loadPacket(dst, ctx asm.Register) asm.Instructions {
	return asm.Instructions{
		asm.LoadMem(dst, ctx, s.hook.data, asm.Word),
		asm.LoadMem(asm.R4, ctx, s.hook.dataEnd, asm.Word),
		asm.Mov.Reg(asm.R5, dst),
		asm.Add.Imm(asm.R5, int32(s.frameBytes())),
		asm.JGT.Reg(asm.R5, asm.R4, "abort"),
	}
}

// programSpec describes a program that runs code, then the label "abort", which forwards nothing.
func (s site) programSpec(code asm.Instructions, loadFlags uint32) *ebpf.ProgramSpec {
	return &ebpf.ProgramSpec{
		Type: s.hook.programType, AttachType: s.hook.attachType, Flags: loadFlags, License: "Dual MIT/GPL",
		Instructions: append(code, asm.Mov.Imm(asm.R0, 0).WithSymbol("abort"), asm.Return()),
	}
}

// macSwapSpec describes the least that a forwarder does.
func (s site) macSwapSpec() *ebpf.ProgramSpec {
	code := s.loadPacket(asm.R2, asm.R1)
	for offset := int16(0); offset < 6; offset += 2 {
		code = append(code,
			asm.LoadMem(asm.R3, asm.R2, offset, asm.Half),
			asm.LoadMem(asm.R4, asm.R2, offset+6, asm.Half),
			asm.StoreMem(asm.R2, offset, asm.R4, asm.Half),
			asm.StoreMem(asm.R2, offset+6, asm.R3, asm.Half))
	}
	return s.programSpec(append(code, asm.Mov.Imm(asm.R0, int32(s.hook.sent)), asm.Return()), 0)
}
