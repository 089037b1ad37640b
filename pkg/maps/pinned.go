package maps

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

// Check returns why a balancer with room for maxFlows flows would refuse what is pinned
// in dir, which must be readable. It returns nil if nothing is pinned there.
func Check(dir string, maxFlows int) error {
	d := newPinDir(dir)
	if err := d.readMarks(); err != nil || !exists(d.state(mapsName)) {
		return err
	}
	return d.checkRoom(maxFlows)
}
