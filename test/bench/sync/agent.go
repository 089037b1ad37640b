package main

import (
	"fmt"
	"hash/fnv"
	"io"
	"log"
	"log/slog"
	"net/rpc"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l4"
)

const (
	// nodeVariable makes this program a node.
	nodeVariable = "LBD_SYNCBENCH_NODE"
	// privateDir is covered by a tmpfs that only the node sees, so its pins end with it.
	privateDir = "/run"
)

type pipes struct {
	io.Reader
	io.WriteCloser
}

// serveIfNode does not return in a process that startNode made.
func serveIfNode() {
	if os.Getenv(nodeVariable) == "" {
		return
	}
	// lbd warns of XDP on a veth, which matters only to packets that are really sent.
	slog.SetLogLoggerLevel(slog.LevelError)
	if err := rpc.Register(new(Agent)); err != nil {
		log.Fatal(err)
	}
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
	os.Exit(0)
}

// Agent is a node's side of the benchmark: pkg/l4 in a process of its own. It
// gets one call at a time.
type Agent struct {
	balancer *l4.Balancer
	// watching is the CPU time that Read has taken.
	watching time.Duration
}

// Setup is what differs from one node to another.
type Setup struct {
	Forward  l4.Forward
	MaxFlows int
}

// Open makes the site and balances on it.
func (a *Agent) Open(s Setup, _ *bool) (err error) {
	if err := unix.Mount("tmpfs", privateDir, "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mount a tmpfs on %s: %w", privateDir, err)
	}
	if err := addSite(); err != nil {
		return fmt.Errorf("make the site: %w", err)
	}
	a.balancer, err = l4.Open(l4.Options{Hook: l4.HookXDP, Interfaces: []string{siteLink}, PinDir: privateDir + "/pins", MaxFlows: s.MaxFlows})
	if err != nil {
		return err
	}
	return a.balancer.Apply([]l4.Service{service(s.Forward)})
}

// Sync starts copying or, without a key, stops.
func (a *Agent) Sync(options l4.SyncOptions, _ *bool) error {
	if options.Key == nil {
		return a.balancer.Sync(nil)
	}
	return a.balancer.Sync(&options)
}

// Reading is the state of a node and of its only peer.
type Reading struct {
	// At is just before it was taken.
	At time.Time
	// CPU is what the process has used, apart from taking readings.
	CPU              time.Duration
	Joined, Complete bool
	Lag              time.Duration
	Received         uint64
}

// Read fails if the node has lost or refused anything.
func (a *Agent) Read(_ bool, r *Reading) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := cpuTime(unix.CLOCK_THREAD_CPUTIME_ID)
	defer func() { a.watching += cpuTime(unix.CLOCK_THREAD_CPUTIME_ID) - before }()

	r.CPU, r.Joined = cpuTime(unix.CLOCK_PROCESS_CPUTIME_ID)-a.watching, a.balancer.Joined()
	r.At = time.Now()
	stats, err := a.balancer.Stats()
	if err != nil || stats.Sync == nil {
		return err
	}
	if anyOf(stats.Sync.Skipped) || anyOf(stats.Sync.Rejected) {
		return fmt.Errorf("records were skipped (%v) or connections rejected (%v)", stats.Sync.Skipped, stats.Sync.Rejected)
	}
	peer := stats.Sync.Peers[0]
	r.Complete, r.Lag, r.Received = peer.Complete, peer.Lag, stats.Sync.Received
	return nil
}

func anyOf[K comparable](counts map[K]uint64) bool {
	for _, count := range counts {
		if count > 0 {
			return true
		}
	}
	return false
}

func cpuTime(clock int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(clock, &now) // only an unknown clock fails
	return time.Duration(now.Nano())
}

// Digest sums up the open flows of a table, in whatever order it holds them.
type Digest struct {
	Flows, Copies int
	// Sum covers each one's client and backend.
	Sum uint64
}

// Digest reads the whole table.
func (a *Agent) Digest(_ bool, d *Digest) error {
	hash, text := fnv.New64a(), []byte(nil)
	for flow, err := range a.balancer.Flows("") {
		if err != nil {
			return err
		}
		d.Flows++
		if flow.Copy {
			d.Copies++
		}
		text = flow.Backend.AppendTo(flow.Client.AppendTo(text[:0]))
		hash.Reset()
		hash.Write(text)
		d.Sum += hash.Sum64()
	}
	return nil
}
