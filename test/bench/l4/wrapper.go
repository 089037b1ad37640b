package main

import (
	"fmt"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// batchPackets is the most that one test run sends. It is below katranRateLimit.
const batchPackets = 100_000

// The verdicts of an XDP program.
const (
	xdpAborted = 0
	xdpTX      = 3
)

// xdpContext is the kernel's struct xdp_md.
type xdpContext struct {
	Data, DataEnd, DataMeta, IngressIfindex, RxQueueIndex, EgressIfindex uint32
}

// program is a loaded XDP program, and what it takes to run it.
type program struct {
	*ebpf.Program
	// loadFlags are those it was loaded with; a tail caller needs the same.
	loadFlags uint32
	// ifindex is where packets seem to arrive, or zero for anywhere.
	ifindex int
}

// forward runs the program once, untimed, and returns the first frameBytes
// of what it sends.
func (p program) forward(s segment) (frame, error) {
	var in frame
	s.encode(&in)
	out := make([]byte, 2*frameBytes) // room for encapsulation
	verdict, err := p.Run(&ebpf.RunOptions{Data: in[:], DataOut: out, Context: p.context()})
	if err == nil {
		err = wantTX(verdict)
	}
	if err != nil {
		return frame{}, fmt.Errorf("forward %v to %v: %w", s.src.addrPort(), s.dst.addrPort(), err)
	}
	return frame(out), nil
}

func (p program) context() xdpContext {
	return xdpContext{DataEnd: frameBytes, IngressIfindex: uint32(p.ifindex)}
}

func wantTX(verdict uint32) error {
	if verdict != xdpTX {
		return fmt.Errorf("the verdict is %d, not XDP_TX", verdict)
	}
	return nil
}

// wrapper times a program on a batch of different frames. BPF_PROG_TEST_RUN
// alone would feed the program its own output.
type wrapper struct {
	objects *ebpf.Collection
	target  program
	memory  []byte // the map "frames"
}

func newWrapper(target program) (*wrapper, error) {
	objects, err := ebpf.NewCollection(wrapperSpec(target.loadFlags))
	if err != nil {
		return nil, fmt.Errorf("load the wrapper: %w", err)
	}
	if err := objects.Maps["target"].Put(uint32(0), target.Program); err != nil {
		objects.Close()
		return nil, fmt.Errorf("set the wrapper's tail call: %w", err)
	}
	memory, err := unix.Mmap(objects.Maps["frames"].FD(), 0, batchPackets*frameBytes,
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		objects.Close()
		return nil, fmt.Errorf("map the wrapper's frames: %w", err)
	}
	return &wrapper{objects, target, memory}, nil
}

// run sends n packets, at most batchPackets, and returns the kernel's timing
// of them all. Only the last verdict is known, so check the target's counters.
func (w *wrapper) run(n int, next func() segment) (time.Duration, error) {
	for i := range n {
		s := next()
		s.encode((*frame)(w.memory[i*frameBytes:]))
	}
	if err := w.objects.Maps["cursor"].Put(uint32(0), uint32(0)); err != nil {
		return 0, fmt.Errorf("rewind the wrapper: %w", err)
	}
	return w.testRun(n)
}

// testRun makes the system call itself, because ebpf.Program returns the
// duration only from a method that takes no context.
func (w *wrapper) testRun(repeat int) (time.Duration, error) {
	data, context := new(frame), w.target.context()
	// The test member of the kernel's union bpf_attr, on a 64-bit machine.
	attr := struct {
		progFD, verdict, dataSize, _ uint32
		data, _                      *frame
		repeat, meanNanoseconds      uint32
		contextSize, _               uint32
		context                      *xdpContext
	}{
		progFD: uint32(w.objects.Programs["wrapper"].FD()), repeat: uint32(repeat),
		data: data, dataSize: frameBytes,
		context: &context, contextSize: uint32(unsafe.Sizeof(context)),
	}
	_, _, errno := unix.Syscall(unix.SYS_BPF, unix.BPF_PROG_TEST_RUN, uintptr(unsafe.Pointer(&attr)), unsafe.Sizeof(attr))
	if errno != 0 {
		return 0, fmt.Errorf("BPF_PROG_TEST_RUN: %w", errno)
	}
	return time.Duration(attr.meanNanoseconds) * time.Duration(repeat), wantTX(attr.verdict)
}

func (w *wrapper) Close() error {
	w.objects.Close()
	return unix.Munmap(w.memory)
}
