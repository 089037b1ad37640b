package main

import (
	"fmt"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// batchPackets is the most that all CPUs send between two checks of the counters. It is below katranRateLimit.
const batchPackets = 100_000

// xdpContext is the kernel's struct xdp_md.
type xdpContext struct {
	Data, DataEnd, DataMeta, IngressIfindex, RxQueueIndex, EgressIfindex uint32
}

// program is a loaded program, and what it takes to run it.
type program struct {
	*ebpf.Program
	site site
	// loadFlags are those it was loaded with; a tail caller needs the same.
	loadFlags uint32
	// ifindex is where packets seem to arrive at XDP, or zero for anywhere.
	ifindex int
}

// translate runs the program once, untimed, and returns the source and destination of what it sends.
func (p program) translate(s segment) (src, dst endpoint, _ error) {
	frame := make([]byte, p.site.frameBytes())
	p.site.encode(frame, s)
	options := &ebpf.RunOptions{Data: frame, DataOut: frame}
	if context := p.context(); context != nil {
		options.Context = context
	}
	verdict, err := p.Run(options)
	if err == nil {
		err = p.site.hook.wantSent(verdict)
	}
	if err != nil {
		return src, dst, fmt.Errorf("forward %v to %v: %w", p.site.addrPort(s.src), p.site.addrPort(s.dst), err)
	}
	src, dst = p.site.endpoints(frame)
	return src, dst, nil
}

// context returns nil at tc, where the kernel's default serves.
func (p program) context() *xdpContext {
	if p.site.hook != xdp {
		return nil
	}
	return &xdpContext{DataEnd: uint32(p.site.frameBytes()), IngressIfindex: uint32(p.ifindex)}
}

// wrapper times a program on a batch of different frames. BPF_PROG_TEST_RUN
// alone would feed the program its own output.
type wrapper struct {
	objects *ebpf.Collection
	target  program
	memory  []byte // the map "frames"
	loaded  int    // how many frames it holds
}

func newWrapper(target program) (*wrapper, error) {
	objects, err := ebpf.NewCollection(target.site.wrapperSpec(target.loadFlags))
	if err != nil {
		return nil, fmt.Errorf("load the wrapper: %w", err)
	}
	if err := objects.Maps["target"].Put(uint32(0), target.Program); err != nil {
		objects.Close()
		return nil, fmt.Errorf("set the wrapper's tail call: %w", err)
	}
	memory, err := unix.Mmap(objects.Maps["frames"].FD(), 0, batchPackets*target.site.frameBytes(),
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		objects.Close()
		return nil, fmt.Errorf("map the wrapper's frames: %w", err)
	}
	return &wrapper{objects: objects, target: target, memory: memory}, nil
}

// load prepares a batch of n packets, at most batchPackets.
func (w *wrapper) load(n int, packet func(i int) segment) error {
	f := w.target.site.family
	for i := range n {
		f.encode(w.memory[i*f.frameBytes():], packet(i))
	}
	w.loaded = n
	if err := w.objects.Maps["cursor"].Put(uint32(0), uint32(0)); err != nil {
		return fmt.Errorf("rewind the wrapper: %w", err)
	}
	return nil
}

// run sends the batch, and returns the kernel's timing of it. Only the last verdict is known, so check the target's
// counters. It makes the system call itself, because ebpf.Program returns the duration only from a method that takes no context.
func (w *wrapper) run() (time.Duration, error) {
	// The test member of the kernel's union bpf_attr, on a 64-bit machine.
	attr := struct {
		progFD, verdict, dataSize, _ uint32
		data, _                      *byte
		repeat, meanNanoseconds      uint32
		contextSize, _               uint32
		context                      *xdpContext
	}{
		progFD: uint32(w.objects.Programs["wrapper"].FD()), repeat: uint32(w.loaded),
		data: &w.memory[0], dataSize: uint32(w.target.site.frameBytes()), context: w.target.context(),
	}
	if attr.context != nil {
		attr.contextSize = uint32(unsafe.Sizeof(*attr.context))
	}
	_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_TEST_RUN, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	if errno != 0 {
		return 0, fmt.Errorf("BPF_PROG_TEST_RUN: %w", errno)
	}
	return time.Duration(attr.meanNanoseconds) * time.Duration(w.loaded), w.target.site.hook.wantSent(attr.verdict)
}

func (w *wrapper) Close() error {
	w.objects.Close()
	return unix.Munmap(w.memory)
}
