package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/maps"
)

const (
	maglevSize = 65537
	// pollPause is the time between two looks at a table.
	pollPause = 250 * time.Microsecond
)

// tables reads the pinned Maglev tables, from which new flows get their backends. Of bpf/layout.h
// it knows that a target starts with its backend's address, and a frontend's choices with its table.
type tables struct {
	outer *ebpf.Map
	// targets has the id of each backend's, and frontends that of the frontend whose table named it at the last index.
	targets   map[netip.Addr]uint16
	frontends map[uint16]uint32
	buffer    []byte
}

func openTables(pinDir string) (*tables, error) {
	dir := filepath.Join(pinDir, fmt.Sprint("lbd-v", maps.Layout()), "maps")
	targets, err := ebpf.LoadPinnedMap(filepath.Join(dir, "targets"), nil)
	if err != nil {
		return nil, fmt.Errorf("open the pinned targets: %w", err)
	}
	defer targets.Close()
	t := &tables{targets: map[netip.Addr]uint16{}, frontends: map[uint16]uint32{}}
	if t.outer, err = ebpf.LoadPinnedMap(filepath.Join(dir, "choice_tables"), nil); err != nil {
		return nil, fmt.Errorf("open the pinned tables: %w", err)
	}
	for id := range targets.MaxEntries() {
		record, err := targets.LookupBytes(id)
		if err != nil {
			return t, err
		}
		t.targets[netip.AddrFrom16([16]byte(record)).Unmap()] = uint16(id)
	}
	return t, nil
}

func (t *tables) close() { _ = t.outer.Close() }

// index notes which table names each target, and returns how many are named.
func (t *tables) index() (int, error) {
	clear(t.frontends)
	for frontend := range t.outer.MaxEntries() {
		if err := t.read(frontend); errors.Is(err, ebpf.ErrKeyNotExist) {
			continue
		} else if err != nil {
			return 0, err
		}
		var named [1 << 16]bool
		for i := range maglevSize {
			if id := t.entry(i); !named[id] {
				named[id], t.frontends[id] = true, frontend
			}
		}
	}
	return len(t.frontends), nil
}

func (t *tables) read(frontend uint32) error {
	var inner *ebpf.Map
	if err := t.outer.Lookup(frontend, &inner); err != nil {
		return err
	}
	defer inner.Close()
	if t.buffer == nil {
		t.buffer = make([]byte, inner.ValueSize())
	}
	return inner.Lookup(uint32(0), t.buffer)
}

func (t *tables) entry(i int) uint16 { return binary.NativeEndian.Uint16(t.buffer[2*i:]) }

// names reports whether any new flow could go to a backend.
func (t *tables) names(b backend) (bool, error) {
	id := t.targets[b.address().Addr()]
	if err := t.read(t.frontends[id]); err != nil {
		return false, fmt.Errorf("read the table that names %v: %w", b.address(), err)
	}
	for i := range maglevSize {
		if t.entry(i) == id {
			return true, nil
		}
	}
	return false, nil
}

// awaitAbsence returns the time by which a backend had left its table.
func (t *tables) awaitAbsence(ctx context.Context, b backend) (time.Time, error) {
	for ctx.Err() == nil {
		if named, err := t.names(b); err != nil || !named {
			return time.Now(), err
		}
		// time.Sleep would take a millisecond.
		_ = unix.Nanosleep(new(unix.NsecToTimespec(pollPause.Nanoseconds())), nil)
	}
	return time.Time{}, fmt.Errorf("%v is still in its table: %w", b.address(), context.Cause(ctx))
}
