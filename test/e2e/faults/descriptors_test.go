package faults

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// Clients take all that they can. lbd must still probe, answer and reload.
func TestFaultsClientsSpendTheDescriptors(t *testing.T) {
	rig.Parallel(t)
	rig.InModes(t, []rig.Mode{rig.UsualMode, rig.L7Modes[2]}, func(t *testing.T, m rig.Mode) {
		const limit = 256
		f := rig.NewFaultRig(t, m)
		backends := []*rig.Backend{f.AddBackend(), f.AddBackend()}
		f.Launch()
		e, kept := f.OpenTraffic(), make([]*rig.WebConn, 10)
		for i := range kept {
			kept[i] = f.Connect(rig.WebOptions{HTTP1: true})
			kept[i].MustPost(t)
		}
		limitDescriptors(f, limit)

		var crowd []*rig.WebConn
		refused := 0
		for range limit {
			c, err := f.TryConnect(rig.WebOptions{HTTP1: true})
			if err == nil {
				crowd = append(crowd, c)
				_, err = c.Post()
			}
			if errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("a client was left waiting: %v", err)
			}
			if err != nil {
				refused++
			}
		}
		counted := f.Metrics()[`lbd_l4_resets_total{reason="no_descriptor"}`]
		t.Logf("%d of %d clients were refused, and lbd counts %v", refused, limit, counted)
		if refused == 0 || refused == limit || counted != float64(refused) {
			t.Error("want some refused, and each of them counted")
		}
		f.AwaitLog("out of file descriptors", "LimitNOFILE")
		f.AwaitLog(failureBegins, "reason=no_descriptor")
		for range limit { // Callers of the metrics port must not take the rest.
			c, err := f.Node.Dial(t.Context(), "tcp", f.Config.Metrics)
			rig.Check(t, err)
			defer c.Close()
		}

		f.ExpectNodeReady()
		e.Conns.ExpectAlive(t, "the descriptors ran out")
		for _, c := range kept { // These take new connections to the backends.
			e.Streams = append(e.Streams, c.OpenStream(t))
		}
		if m.Hook != l4.HookUserspace {
			f.Sample(10)
		}
		backends[1].TurnUnready()
		f.AwaitState(rig.Draining, "b2")
		backends[1].TurnReady()
		f.Reload()
		if line := f.Logged("cannot probe"); line != "" {
			t.Errorf("the probes had no reserve: %s", line)
		}

		for _, c := range crowd {
			c.Close()
		}
		f.ExpectRecovery(e)
	})
}

// Not even the reserve is left, as when the host's own table is full.
func TestFaultsNoDescriptorAtAll(t *testing.T) {
	rig.Parallel(t)
	f := rig.NewFaultRig(t, rig.UsualMode)
	f.Launch()
	e := f.OpenTraffic()
	before, err := os.ReadFile(f.Log)
	rig.Check(t, err)

	restore := limitDescriptors(f, 0)
	f.AwaitLog("lacks the means to probe", "too many open files")
	// Each of these waits in a listener's queue, and makes its every accept fail.
	queued := f.Connect(rig.WebOptions{HTTP1: true})
	for network, address := range map[string]string{"tcp": f.Config.Metrics, "unix": f.Config.StateDir + "/lbd.sock"} {
		c, err := f.Node.Dial(t.Context(), network, address)
		rig.Check(t, err)
		defer c.Close()
	}
	f.AwaitLog("out of file descriptors")
	f.AwaitLog("Accept error", "too many open files")
	// lbd hears of this change only once, and cannot read it then.
	rig.Check(t, f.Node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return netlink.AddrDel(eth0, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(rig.VIP), Mask: net.CIDRMask(32, 32)}})
	}))
	f.AwaitLog("cannot read the network", "too many open files")

	const span = rig.DownAfter + 2*rig.ProbeInterval
	used := cpuTime(f)
	time.Sleep(span)
	used = cpuTime(f) - used
	t.Logf("lbd took %v of CPU in %v", used, span)
	if used > span/20 {
		t.Error("it spins")
	}
	restore()

	awaitVIP(f)
	queued.MustPost(t)
	f.ExpectRecovery(e)
	f.ExpectNoResets()
	after, err := os.ReadFile(f.Log)
	rig.Check(t, err)
	for line := range strings.Lines(string(after[len(before):])) {
		if strings.Contains(line, "backend is") && strings.Contains(line, "too many open files") || strings.Contains(line, "backend is down") {
			t.Errorf("a healthy backend was blamed: %s", line)
		}
	}
}

// limitDescriptors sets the soft limit of the lbd that the rig started.
func limitDescriptors(f *rig.FaultRig, n uint64) (restore func()) {
	f.T.Helper()
	var old unix.Rlimit
	rig.Check(f.T, unix.Prlimit(f.LBD.Pid, syscall.RLIMIT_NOFILE, nil, &old))
	rig.Check(f.T, unix.Prlimit(f.LBD.Pid, syscall.RLIMIT_NOFILE, &unix.Rlimit{Cur: n, Max: old.Max}, nil))
	return func() { rig.Check(f.T, unix.Prlimit(f.LBD.Pid, syscall.RLIMIT_NOFILE, &old, nil)) }
}

func cpuTime(f *rig.FaultRig) (total time.Duration) {
	f.T.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", f.LBD.Pid))
	rig.Check(f.T, err)
	_, rest, _ := strings.Cut(string(stat), ") ")
	for _, field := range strings.Fields(rest)[11:13] { // utime and stime
		ticks, err := strconv.Atoi(field)
		rig.Check(f.T, err)
		total += time.Duration(ticks) * 10 * time.Millisecond
	}
	return total
}

func awaitVIP(f *rig.FaultRig) {
	f.T.Helper()
	eventually.Succeeds(f.T, rig.Patience, func() error {
		l, err := f.Node.Listen("tcp", net.JoinHostPort(rig.VIP, "0"))
		if err != nil {
			return fmt.Errorf("the node lacks the VIP: %w", err)
		}
		return l.Close()
	})
}
