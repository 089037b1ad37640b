package test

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
)

// Clients take all that they can. lbd must still probe, answer and reload.
func TestFaultsClientsSpendTheDescriptors(t *testing.T) {
	t.Parallel()
	inModes(t, []mode{usualMode, l7Modes[2]}, func(t *testing.T, m mode) {
		const limit = 256
		f := newFaultRig(t, m)
		backends := []*backend{f.addBackend(), f.addBackend()}
		f.launch()
		e, kept := f.establish(), make([]*webConn, 10)
		for i := range kept {
			kept[i] = f.connect(caller{http1: true})
			kept[i].mustPost(t)
		}
		f.limitDescriptors(limit)

		var crowd []*webConn
		refused := 0
		for range limit {
			c, err := f.tryConnect(caller{http1: true})
			if err == nil {
				crowd = append(crowd, c)
				_, err = c.post()
			}
			if errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("a client was left waiting: %v", err)
			}
			if err != nil {
				refused++
			}
		}
		counted := f.metrics()[`lbd_l4_resets_total{reason="no_descriptor"}`]
		t.Logf("%d of %d clients were refused, and lbd counts %v", refused, limit, counted)
		if refused == 0 || refused == limit || counted != float64(refused) {
			t.Error("want some refused, and each of them counted")
		}
		f.awaitLog("out of file descriptors", "LimitNOFILE")
		f.awaitLog(failureBegins, "reason=no_descriptor")
		for range limit { // Callers of the metrics port must not take the rest.
			c, err := f.node.Dial(t.Context(), "tcp", f.config.metrics)
			check(t, err)
			defer c.Close()
		}

		f.expectNodeReady()
		e.conns.expectAlive(t, "the descriptors ran out")
		for _, c := range kept { // These take new connections to the backends.
			e.streams = append(e.streams, c.openStream(t))
		}
		if m.hook != l4.HookUserspace {
			f.sample(10)
		}
		backends[1].turnUnready()
		f.awaitState(draining, "b2")
		backends[1].turnReady()
		f.reload()
		if line := f.logged("cannot probe"); line != "" {
			t.Errorf("the probes had no reserve: %s", line)
		}

		for _, c := range crowd {
			c.Close()
		}
		f.expectRecovery(e)
	})
}

// Not even the reserve is left, as when the host's own table is full.
func TestFaultsNoDescriptorAtAll(t *testing.T) {
	t.Parallel()
	f := newFaultRig(t, usualMode)
	f.launch()
	e := f.establish()
	before, err := os.ReadFile(f.log)
	check(t, err)

	restore := f.limitDescriptors(0)
	f.awaitLog("lacks the means to probe", "too many open files")
	// Each of these waits in a listener's queue, and makes its every accept fail.
	queued := f.connect(caller{http1: true})
	for network, address := range map[string]string{"tcp": f.config.metrics, "unix": f.config.stateDir + "/lbd.sock"} {
		c, err := f.node.Dial(t.Context(), network, address)
		check(t, err)
		defer c.Close()
	}
	f.awaitLog("out of file descriptors")
	f.awaitLog("Accept error", "too many open files")
	// lbd hears of this change only once, and cannot read it then.
	check(t, f.node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return netlink.AddrDel(eth0, &netlink.Addr{IPNet: &net.IPNet{IP: net.ParseIP(vip), Mask: net.CIDRMask(32, 32)}})
	}))
	f.awaitLog("cannot read the network", "too many open files")

	const span = downAfter + 2*probeInterval
	used := f.cpuTime()
	time.Sleep(span)
	used = f.cpuTime() - used
	t.Logf("lbd took %v of CPU in %v", used, span)
	if used > span/20 {
		t.Error("it spins")
	}
	restore()

	f.awaitVIP()
	queued.mustPost(t)
	f.expectRecovery(e)
	f.expectNoResets()
	after, err := os.ReadFile(f.log)
	check(t, err)
	for line := range strings.Lines(string(after[len(before):])) {
		if strings.Contains(line, "backend is") && strings.Contains(line, "too many open files") || strings.Contains(line, "backend is down") {
			t.Errorf("a healthy backend was blamed: %s", line)
		}
	}
}

// limitDescriptors sets the soft limit of the lbd that the rig started.
func (f *faultRig) limitDescriptors(n uint64) (restore func()) {
	f.t.Helper()
	var old unix.Rlimit
	check(f.t, unix.Prlimit(f.lbd.Pid, syscall.RLIMIT_NOFILE, nil, &old))
	check(f.t, unix.Prlimit(f.lbd.Pid, syscall.RLIMIT_NOFILE, &unix.Rlimit{Cur: n, Max: old.Max}, nil))
	return func() { check(f.t, unix.Prlimit(f.lbd.Pid, syscall.RLIMIT_NOFILE, &old, nil)) }
}

func (f *faultRig) cpuTime() (total time.Duration) {
	f.t.Helper()
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", f.lbd.Pid))
	check(f.t, err)
	_, rest, _ := strings.Cut(string(stat), ") ")
	for _, field := range strings.Fields(rest)[11:13] { // utime and stime
		ticks, err := strconv.Atoi(field)
		check(f.t, err)
		total += time.Duration(ticks) * 10 * time.Millisecond
	}
	return total
}

func (f *faultRig) awaitVIP() {
	f.t.Helper()
	eventually.Succeeds(f.t, patience, func() error {
		l, err := f.node.Listen("tcp", net.JoinHostPort(vip, "0"))
		if err != nil {
			return fmt.Errorf("the node lacks the VIP: %w", err)
		}
		return l.Close()
	})
}
