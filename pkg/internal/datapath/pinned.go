package datapath

import "path/filepath"

// Pinned reports whether a data path is pinned in dir, as far as this process
// may look.
func Pinned(dir string) bool {
	found, _ := filepath.Glob(filepath.Join(dir, statePrefix+"*"))
	return len(found) > 0
}

// CheckPinned returns why [Open] would refuse what is pinned in dir, which
// must be readable. It changes nothing, and works while the maps are open.
func CheckPinned(dir string, maxFlows int) error {
	m := &Maps{dir: &pinDir{path: filepath.Clean(dir)}}
	if err := m.dir.readMarks(); err != nil || !m.dir.holdsState() {
		return err
	}
	_, err := m.pinnedGeometry(maxFlows)
	return err
}
