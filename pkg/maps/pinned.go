package maps

import "path/filepath"

// CheckPinned returns why [Open] would refuse what is pinned in opts.PinDir, which
// must be readable. It changes nothing, and works while the maps are open.
func CheckPinned(opts Options) error {
	m := &Maps{dir: &pinDir{path: filepath.Clean(opts.PinDir)}}
	if err := m.dir.readMarks(); err != nil || !m.dir.holdsState() {
		return err
	}
	_, err := m.pinnedGeometry(opts.MaxFlows)
	return err
}
