package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/pin"
)

// mapSizes holds the bytes that the kernel charges for each of some maps.
type mapSizes map[ebpf.MapID]uint64

// memory returns the size of all lbd's maps: those that its programs use,
// those that it pins, and those inside either.
func (t *lbd) memory() (uint64, error) {
	sizes := mapSizes{}
	if err := sizes.addPinned(t.pinDir); err != nil {
		return 0, fmt.Errorf("measure lbd's maps: %w", err)
	}
	var total uint64
	for _, size := range sizes {
		total += size
	}
	return total, nil
}

func (s mapSizes) addLinked(l link.Link) error {
	p, err := programOf(l)
	if err != nil {
		return err
	}
	defer p.Close()
	info, err := p.Info()
	if err != nil {
		return err
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		if err := s.addID(id); err != nil {
			return err
		}
	}
	return nil
}

func (s mapSizes) addPinned(dir string) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		// Names with a dot are the kernel's own, such as maps.debug.
		if err != nil || entry.IsDir() || filepath.Ext(path) != "" {
			return err
		}
		object, err := pin.Load(path, nil)
		if err != nil {
			return err
		}
		switch pinned := object.(type) {
		case *ebpf.Map:
			err = s.add(pinned)
		case link.Link:
			err = s.addLinked(pinned)
		}
		return errors.Join(err, object.Close())
	})
}

func (s mapSizes) addID(id ebpf.MapID) error {
	m, err := ebpf.NewMapFromID(id)
	if err != nil {
		return err
	}
	return errors.Join(s.add(m), m.Close())
}

func (s mapSizes) add(m *ebpf.Map) error {
	info, err := m.Info()
	if err != nil {
		return err
	}
	id, _ := info.ID()
	size, ok := info.Memlock()
	if !ok {
		return fmt.Errorf("the fdinfo of %s has no memlock", m)
	}
	s[id] = size
	if m.Type() != ebpf.ArrayOfMaps && m.Type() != ebpf.HashOfMaps {
		return nil
	}
	var (
		key   []byte
		inner ebpf.MapID
	)
	entries := m.Iterate()
	for entries.Next(&key, &inner) {
		if err := s.addID(inner); err != nil {
			return err
		}
	}
	return entries.Err()
}
