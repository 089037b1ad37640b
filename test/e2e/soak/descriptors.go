package soak

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lbd/lbd/test/internal/rig"
)

// soakDescriptors says what each of a process's descriptors is, by its number and its link in /proc.
type soakDescriptors map[[2]string]string

// descriptors reads those of the lbd that serves now.
func (s *soak) descriptors() soakDescriptors {
	s.T.Helper()
	pid := s.LBD.Pid
	if len(s.successors) > 0 {
		pid = s.successors[len(s.successors)-1].Pid
	}
	proc := fmt.Sprint("/proc/", pid)
	entries, err := os.ReadDir(filepath.Join(proc, "fd"))
	rig.Check(s.T, err)
	all, sockets := soakDescriptors{}, describeSockets(proc)
	for _, entry := range entries {
		link, err := os.Readlink(filepath.Join(proc, "fd", entry.Name()))
		if err != nil {
			continue // It has been closed since.
		}
		what, known := sockets[link]
		if !known {
			what, _, _ = strings.Cut(link, ":[")
			if what == "anon_inode" {
				what = link
			}
		}
		all[[2]string{entry.Name(), link}] = what
	}
	return all
}

// describeSockets returns the TCP and UDP sockets of a process's namespace by their links.
func describeSockets(proc string) map[string]string {
	const local, peer, state, inode = 1, 2, 3, 9
	sockets := map[string]string{}
	for _, table := range []string{"tcp", "tcp6", "udp", "udp6"} {
		text, _ := os.ReadFile(filepath.Join(proc, "net", table)) // They are then plain sockets.
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); len(f) > inode {
				sockets["socket:["+f[inode]+"]"] = fmt.Sprintf("%s from %v to %v in state %s", table, procAddress(f[local]), procAddress(f[peer]), f[state])
			}
		}
	}
	return sockets
}

// procAddress decodes the likes of 0100007F:0050.
func procAddress(text string) netip.AddrPort {
	words, port, _ := strings.Cut(text, ":")
	var raw []byte
	for word := range slices.Chunk([]byte(words), 8) {
		n, _ := strconv.ParseUint(string(word), 16, 32)
		raw = binary.NativeEndian.AppendUint32(raw, uint32(n))
	}
	addr, _ := netip.AddrFromSlice(raw)
	n, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(addr, uint16(n))
}

// keepOnly drops those that have been closed by a later reading.
func (d soakDescriptors) keepOnly(later soakDescriptors) {
	maps.DeleteFunc(d, func(key [2]string, _ string) bool { return later[key] == "" })
}

// beyond returns the descriptors that have no counterpart in start, which may be another process's.
func (d soakDescriptors) beyond(start soakDescriptors) (extra []string) {
	had := map[string]int{}
	for _, what := range start {
		had[what]++
	}
	for _, what := range slices.Sorted(maps.Values(d)) {
		if had[what]--; had[what] < 0 {
			extra = append(extra, what)
		}
	}
	return extra
}
