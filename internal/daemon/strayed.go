package daemon

import (
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/pkg/maps"
)

// StrayedPinDir returns an earlier pinDir that still holds a data path, for which
// [Run] would refuse to start, or "". It changes nothing.
func StrayedPinDir(dirs config.Dirs) (string, error) {
	recorded, err := pinRecordIn(dirs.StateDir).read()
	if recorded == "" || !maps.Pinned(recorded) || sameDir(recorded, dirs.PinDir) {
		return "", err
	}
	return recorded, nil
}
