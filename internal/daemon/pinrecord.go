package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/statefile"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/maps"
)

// pinRecordVersion changes when a field changes its meaning. New fields need none.
const pinRecordVersion = 1

// pinRecord is the path of the file in stateDir that says where lbd pinned its
// data path. That goes on taking traffic after node.pinDir has been edited, and
// nothing else leads back to it.
type pinRecord string

type pinRecordContent struct {
	Version int    `json:"version"`
	PinDir  string `json:"pinDir"`
	// ListsServed is set by every lbd that keeps a [servedRecord]. The first release kept none.
	ListsServed bool `json:"listsServed,omitempty"`
}

func pinRecordIn(stateDir string) pinRecord {
	return pinRecord(filepath.Join(stateDir, "pindir.json"))
}

// Detach removes what a stopped lbd left in the kernel, both under dirs.PinDir
// and under the pinDir that it ran with. The node still counts as having served
// the same addresses.
func Detach(dirs config.Dirs) error {
	record := pinRecordIn(dirs.StateDir)
	recorded, err := record.read()
	if err != nil {
		return err
	}
	if recorded == "" {
		return l4.Detach(dirs.PinDir)
	}
	served := loadServed(config.Dirs{StateDir: dirs.StateDir, PinDir: recorded})
	if err := l4.Detach(recorded); err != nil {
		return err
	}
	if err := l4.Detach(dirs.PinDir); err != nil {
		return err
	}
	// A full disk must not stop a detach. What is in stateDir then has to do.
	if served.unread == nil {
		_, _ = served.save()
	}
	if record.isOnlyProofOfServing() {
		return nil
	}
	return os.Remove(string(record))
}

// StrayedPinDir returns an earlier pinDir that still holds a data path, for which
// [Run] would refuse to start, or "". It changes nothing.
func StrayedPinDir(dirs config.Dirs) (string, error) {
	recorded, err := pinRecordIn(dirs.StateDir).read()
	if recorded == "" || !maps.Pinned(recorded) || sameDir(recorded, dirs.PinDir) {
		return "", err
	}
	return recorded, nil
}

// claim refuses a node whose data path is pinned elsewhere, and otherwise records
// its pinDir. The caller holds the lock on stateDir.
func (r pinRecord) claim(node config.Node) error {
	recorded, err := r.read()
	switch {
	case err != nil:
		return err
	case recorded != "" && maps.Pinned(recorded) && !sameDir(recorded, node.PinDir):
		return fmt.Errorf("node.pinDir is %s, but the data path pinned in %s would still take the traffic; "+
			"change it back, or run `lbd detach`, which ends its connections", node.PinDir, recorded)
	case node.Hook == l4.HookUserspace, recorded == node.PinDir:
		return nil
	}
	if err := r.write(node.PinDir); err != nil {
		return fmt.Errorf("record node.pinDir: %w; name a node.stateDir that this user can write, with room to spare", err)
	}
	return nil
}

// isOnlyProofOfServing reports whether the record is the first release's, and no list of
// served addresses has been saved since. That release removed it when a start failed.
func (r pinRecord) isOnlyProofOfServing() bool {
	content, _ := r.file().Read() // read reports the error
	_, err := os.Stat(servedFileIn(filepath.Dir(string(r))).Path)
	return content.Version != 0 && !content.ListsServed && errors.Is(err, fs.ErrNotExist)
}

// tidy removes the record if no maps are pinned in the pinDir that it names. It keeps one
// that is the only sign that this node has served, since the firewall check needs that.
func (r pinRecord) tidy() {
	if recorded, _ := r.read(); recorded != "" && !maps.Pinned(recorded) && !r.isOnlyProofOfServing() {
		_ = os.Remove(string(r)) // one that stays does no harm
	}
}

// read returns the recorded pinDir, or "" if there is no record.
func (r pinRecord) read() (string, error) {
	const advice = "remove the file if node.pinDir is still the one that lbd last ran with"
	content, err := r.file().Read()
	if content.Version != 0 && !filepath.IsAbs(content.PinDir) {
		err = r.file().Damaged()
	}
	_, unreadable := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return content.PinDir, nil
	case unreadable:
		return "", fmt.Errorf("node.stateDir: %w; run this as root, or as the user that runs lbd", err)
	case errors.Is(err, statefile.ErrDamaged):
		return "", fmt.Errorf("%w; %s", err, advice)
	default:
		return "", fmt.Errorf("%w; run the lbd that wrote it, or %s", err, advice)
	}
}

func (r pinRecord) write(pinDir string) error {
	return r.file().Write(pinRecordContent{Version: pinRecordVersion, PinDir: pinDir, ListsServed: !r.isOnlyProofOfServing()})
}

func (r pinRecord) file() statefile.File[pinRecordContent] {
	return statefile.File[pinRecordContent]{Path: string(r), Version: pinRecordVersion}
}

// sameDir sees through symbolic links, such as /var/run.
func sameDir(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
