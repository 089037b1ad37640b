// Package maps loads lbd's BPF programs, pins and migrates their maps, and gives typed
// access to them. Package l4 decides what goes into the maps.
//
// [Layout], [Pinned], [Check] and [Listeners] are stable. They change nothing, and work
// while a balancer runs, so an installer or a health check can use them to learn whether
// the connections that are pinned will be kept.
//
// Everything else is low-level: it changes with the layout, in any release. It needs
// a kernel that passes [CheckKernel], and the capabilities CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN.
package maps

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"

	"github.com/lbd/lbd/internal/limit"
)

// currentLayout is the version of what is pinned. It rises with any change to
// bpf/layout.h that an earlier or later lbd would misread.
const currentLayout = 2

// Layout returns the version of the layout that this build pins. The layout is the format of the
// pinned maps. This build also migrates earlier layouts.
func Layout() int { return currentLayout }

// Options says where the data path is pinned, and how large it is.
type Options struct {
	// PinDir is a directory on a bpffs. If the directory is not on a bpffs, Open mounts one there, which takes CAP_SYS_ADMIN.
	PinDir string
	// MaxFlows bounds the flow table. A pinned table of another size is resized by [Maps.Migrate], unless
	// MaxFlows is too small for the flows that are open.
	MaxFlows int
	// Locks is set during a handover. It holds copies of the [Maps.Locks] of the predecessor, which is the
	// process being replaced. Open then shares the predecessor's lock on PinDir, and changes nothing. Once the
	// predecessor has stopped writing, call [Maps.Reread] before any other method. Close closes these files.
	Locks []*os.File
	// Transient is true if the bpffs disappears when this process ends. If Open creates the maps, it
	// records this for [Maps.Transient].
	Transient bool
}

// Maps is the loaded data path. Its methods are safe for concurrent use.
type Maps struct {
	mu sync.Mutex
	// loadMu is the only lock of the methods that read and set a target's load. The proxy calls them for each connection, and
	// cannot wait for mu, which is held through an Apply or a scan. Changing table, dir or the keys of targets takes both locks.
	loadMu sync.Mutex

	*table
	// next is the table that the flows are to move to, if MaxFlows has changed.
	next      *table
	dir       *pinDir
	fresh     bool // nothing was pinned before Open
	id        TableID
	choices   *ebpf.MapSpec // the template for a frontend's Maglev table
	selection *ebpf.MapSpec // the template for a frontend's Divert trie
	allowList *ebpf.MapSpec // the template for a frontend's Allow trie
	totals    *ebpf.MapSpec // the template for a table's flow totals
	endings   *ringbuf.Reader

	frontends   map[Listener]*frontend
	records     map[uint16]bpfFrontend // the frontend records in use, by id
	targets     map[TargetKey]*target
	keys        []TargetKey // of the targets, by id
	hops        hopTable
	routes      map[bpfPrefix]uint32
	node        bpfNode
	routesMoved bool // the routes have changed, and the route epoch has not advanced yet
	natPorts    []uint16
	settings    bpfSettings

	silentCursors [silenceKinds]uint32 // the next slot for Silent
}

// Open locks opts.PinDir, and loads the data path against the maps pinned
// there, or against new ones. Programs that are already attached run on until
// [Maps.Attach] and [Maps.Start] replace them. If Open fails, nothing has changed.
func Open(opts Options) (*Maps, error) {
	return open(opts, loadBpf)
}

func open(opts Options, loadSpec func() (*ebpf.CollectionSpec, error)) (*Maps, error) {
	if opts.MaxFlows < limit.MinFlows || opts.MaxFlows > limit.MaxFlows {
		return nil, fmt.Errorf("maxFlows is %d; it must be from %d to %d", opts.MaxFlows, limit.MinFlows, limit.MaxFlows)
	}
	spec, err := loadSpec()
	if err != nil {
		return nil, err
	}
	if err := checkHost(spec); err != nil {
		return nil, err
	}
	var dir *pinDir
	shared := len(opts.Locks) > 0
	if shared {
		dir, err = sharePinDir(opts.PinDir, opts.Locks)
	} else {
		dir, err = claimPinDir(opts.PinDir)
	}
	if err != nil {
		return nil, err
	}

	m := &Maps{dir: dir, fresh: !dir.holdsState()}
	if err := m.load(spec, opts.MaxFlows, !shared); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	if m.fresh && opts.Transient {
		if err := os.Mkdir(dir.state(transientMark), 0o700); err != nil {
			return nil, errors.Join(err, m.Close())
		}
	}
	if m.endings, err = ringbuf.NewReader(m.objects.Endings); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	m.id = m.geometry.tableID()
	if shared {
		return m, nil
	}
	if err := m.Reread(); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// Transient reports whether the maps were created with [Options.Transient], by this process or a predecessor.
func (m *Maps) Transient() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.dir != nil && m.dir.isTransient()
}

// Locks returns the files that hold the lock on the directory, for a successor's [Options.Locks]. The lock lasts until
// every copy is closed, and the caller may close the returned files early. After this call, Close never removes the pins.
func (m *Maps) Locks() []*os.File {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return nil
	}
	m.fresh = false
	return slices.Clone(m.dir.locks)
}

// Reread reloads the state from the maps after another process has written them. Like Open, it resets the
// counts of [Maps.SetRelayed] to zero.
func (m *Maps) Reread() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dir == nil {
		return errClosed
	}
	for _, f := range m.frontends {
		_ = f.choices.Close() // the outer map keeps its own reference
	}
	m.natPorts = nil
	m.invalidateHostPorts()
	if err := errors.Join(m.convert(), m.adopt()); err != nil {
		return fmt.Errorf("read the maps in %s: %w", m.dir.path, err)
	}
	return nil
}

// Close unlocks the directory, and leaves the kernel forwarding. Maps that Open
// created and that hold no frontend are removed.
func (m *Maps) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.loadMu.Lock()
	defer m.loadMu.Unlock()
	if m.dir == nil {
		return nil
	}

	errs := []error{m.close(), m.next.close()}
	if m.endings != nil {
		errs = append(errs, m.endings.Close())
	}
	for _, f := range m.frontends {
		errs = append(errs, f.choices.Close())
	}
	if m.fresh && len(m.frontends) == 0 {
		errs = append(errs, m.dir.clear())
	}
	m.dir.unlock()
	m.dir = nil
	return errors.Join(errs...)
}
