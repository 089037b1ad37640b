package maps

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

const causeRemoved = "something removed it"

// KeepFirst makes the tc program the first on an attached interface, since an earlier program could take its
// packets. If the program had to be moved or put back, cause says why. No packet is missed during a move. Do
// not call KeepFirst until a handover is over: if the handover failed, the old process could not undo the move.
func (m *Maps) KeepFirst(index int) (cause string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if cause, err = m.moveFirst(index); cause != "" && err == nil {
		m.invalidateHostPorts()
		m.listHostPorts()
	}
	return cause, err
}

func (m *Maps) moveFirst(index int) (cause string, err error) {
	if exists(m.dir.link(linkFilter, index)) {
		return m.dir.keepFilterFirst(index, m.objects.LbdTc)
	}

	path := m.dir.link(linkTCX, index)
	switch place, err := placeInTCX(path, index); {
	case err != nil || place == 0:
		return "", err
	case place < 0:
		cause = causeRemoved
	default:
		cause = "another tcx program ran before it"
	}
	return cause, relinkFirst(path, index, m.objects.LbdTc)
}

func attachFirst(index int, program *ebpf.Program) (link.Link, error) {
	return link.AttachTCX(link.TCXOptions{Program: program, Interface: index, Attach: ebpf.AttachTCXIngress, Anchor: link.Head()})
}

// placeInTCX returns how many programs run before the link at path, or -1 if it is detached.
func placeInTCX(path string, index int) (int, error) {
	attached, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: ebpf.AttachTCXIngress})
	if err != nil {
		return 0, fmt.Errorf("list the tcx programs: %w", err)
	}
	pinned, err := link.LoadPinnedLink(path, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return -1, nil
	}
	if err != nil {
		return 0, err
	}
	defer pinned.Close()
	info, err := pinned.Info()
	if err != nil {
		return 0, err
	}
	return slices.IndexFunc(attached.Programs, func(p link.AttachedProgram) bool { return p.ID == info.Program }), nil
}

// relinkFirst replaces the link at path with a link at the head of the tcx chain. tcx can neither move a link
// nor hold one program twice, and during a gap the host would reset any connection whose packet arrived. A
// temporary program that only tail-calls this program therefore covers the gap.
func relinkFirst(path string, index int, program *ebpf.Program) error {
	jump, err := newJump(program)
	if err != nil {
		return err
	}
	defer jump.close()

	temporary, err := attachFirst(index, jump.program)
	if err != nil {
		return err
	}
	if err = unpinLink(path); err == nil {
		err = pinLink(path, program, func() (link.Link, error) { return attachFirst(index, program) })
	}
	// Closing alone would leave it attached while a child process holds a copy of it.
	return errors.Join(err, temporary.Detach(), temporary.Close())
}
