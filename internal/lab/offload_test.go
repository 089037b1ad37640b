package lab_test

import (
	"net"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
)

// payloadOffset is where the payload of a UDP datagram starts in an IPv4 frame.
const payloadOffset = 14 + 20 + 8

// onX is a program that runs body, with the frame in R2, on datagrams that start
// with 'x'. It returns pass for all others. Its context holds the pointers to the
// frame's start and end at dataOffset.
func onX(t *testing.T, kind ebpf.ProgramType, dataOffset int16, pass int32, body ...asm.Instruction) *ebpf.Program {
	t.Helper()
	instructions := append(asm.Instructions{
		asm.Mov.Imm(asm.R0, pass),
		asm.LoadMem(asm.R2, asm.R1, dataOffset, asm.Word),
		asm.LoadMem(asm.R3, asm.R1, dataOffset+4, asm.Word),
		asm.Mov.Reg(asm.R4, asm.R2),
		asm.Add.Imm(asm.R4, payloadOffset+1),
		asm.JGT.Reg(asm.R4, asm.R3, "exit"),
		asm.LoadMem(asm.R4, asm.R2, payloadOffset, asm.Byte),
		asm.JNE.Imm(asm.R4, 'x', "exit"),
	}, body...)
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type:         kind,
		Instructions: append(instructions, asm.Return().WithSymbol("exit")),
	})
	check(t, err)
	t.Cleanup(func() { program.Close() })
	return program
}

func udp(t *testing.T, h *lab.Host) net.PacketConn {
	t.Helper()
	conn, err := h.ListenPacket("udp4", ":7")
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(5*time.Second)))
	return conn
}

// firstToArrive sends each message to 10.0.0.2, and returns the first one read.
func firstToArrive(t *testing.T, from, to net.PacketConn, messages ...string) string {
	t.Helper()
	for _, message := range messages {
		_, err := from.WriteTo([]byte(message), &net.UDPAddr{IP: net.IPv4(10, 0, 0, 2), Port: 7})
		check(t, err)
	}
	buffer := make([]byte, 64)
	n, _, err := to.ReadFrom(buffer)
	check(t, err)
	return string(buffer[:n])
}

func TestWrongChecksumIsDroppedUnlessOffloadsAreOn(t *testing.T) {
	const skbData, tcOK = 76, 0
	for want, options := range map[string][]lab.Option{
		"intact":    nil,
		"corrupted": {lab.WithOffloads()},
	} {
		l := labtest.New(t, options...)
		a, router, b := l.Host("a"), l.Router("router"), l.Host("b")
		left, right := l.Segment("left"), l.Segment("right")
		left.Join(a, "eth0", "10.0.1.2/24")
		left.Join(router, "eth0", "10.0.1.1/24")
		right.Join(router, "eth1", "10.0.0.1/24")
		right.Join(b, "eth0", "10.0.0.2/24")
		a.AddRoute("0.0.0.0/0", "10.0.1.1")

		corrupt := onX(t, ebpf.SchedCLS, skbData, tcOK, asm.StoreImm(asm.R2, payloadOffset, 'c', asm.Byte))
		check(t, router.Do(func() error {
			eth0, err := netlink.LinkByName("eth0")
			check(t, err)
			return lab.AttachIngress(eth0, corrupt)
		}))
		if got := firstToArrive(t, udp(t, a), udp(t, b), "xorrupted", "intact"); got != want {
			t.Errorf("read %q, want %q", got, want)
		}
	}
}

// swap exchanges size bytes at two offsets of the frame in R2.
func swap(a, b, size int16) (instructions asm.Instructions) {
	for i := range size {
		instructions = append(instructions,
			asm.LoadMem(asm.R4, asm.R2, a+i, asm.Byte), asm.LoadMem(asm.R5, asm.R2, b+i, asm.Byte),
			asm.StoreMem(asm.R2, a+i, asm.R5, asm.Byte), asm.StoreMem(asm.R2, b+i, asm.R4, asm.Byte))
	}
	return instructions
}

func TestNativeXDPTransmits(t *testing.T) {
	const xdpPass, xdpTX = 2, 3
	a, b := pair(labtest.New(t))
	macs, addresses := swap(0, 6, 6), swap(26, 30, 4)
	mirror := onX(t, ebpf.XDP, 0, xdpPass, slices.Concat(macs, addresses, asm.Instructions{asm.Mov.Imm(asm.R0, xdpTX)})...)
	check(t, b.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		check(t, err)
		return netlink.LinkSetXdpFdWithFlags(eth0, mirror.FD(), unix.XDP_FLAGS_DRV_MODE)
	}))

	conn := udp(t, a)
	if got := firstToArrive(t, conn, conn, "xdp"); got != "xdp" {
		t.Errorf("read %q, want the datagram back", got)
	}
}
