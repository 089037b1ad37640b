package datapath

import (
	"io/fs"
	"os"
	"slices"
	"strings"
)

// Pinned reports whether a data path is pinned in dir, as far as this process
// may look.
func Pinned(dir string) bool {
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return strings.HasPrefix(entry.Name(), statePrefix) })
}

// CheckPinned returns why [Open] would refuse what is pinned in dir, which
// must be readable. It changes nothing, and works while the maps are open.
func CheckPinned(dir string, maxFlows int) error {
	d := newPinDir(dir)
	if err := d.readMarks(); err != nil || !exists(d.state(mapsName)) {
		return err
	}
	return d.checkRoom(maxFlows)
}
