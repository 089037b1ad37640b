package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/pkg/l4"
	bpfmaps "github.com/lbd/lbd/pkg/maps"
)

const pinRecordVersion = 1

// PinRecord is the file that says where lbd pinned its data path. A pinned data path goes on taking traffic after
// node.pinDir has been edited, and lbd can then find it only through this file.
type PinRecord struct{ file file[pinRecordContent] }

type pinRecordContent struct {
	Version int    `json:"version"`
	PinDir  string `json:"pinDir"`
	// ListsServed is set by every lbd that keeps a [Served] list. lbd's first release kept no such list.
	ListsServed bool `json:"listsServed,omitempty"`
}

// NewPinRecord returns the record in stateDir.
func NewPinRecord(stateDir string) PinRecord {
	return PinRecord{file[pinRecordContent]{Path: filepath.Join(stateDir, "pindir.json"), Version: pinRecordVersion}}
}

// Detach removes what a stopped lbd left in the kernel, both under dirs.PinDir and under the recorded pinDir, and then the record.
// It keeps the [Served] list, so that the firewall check at the next start still accepts the listeners that have run here.
func Detach(dirs config.Dirs) error {
	record := NewPinRecord(dirs.StateDir)
	recorded, err := record.read()
	if err != nil {
		return err
	}
	if recorded == "" {
		return l4.Detach(dirs.PinDir)
	}
	served := LoadServed(config.Dirs{StateDir: dirs.StateDir, PinDir: recorded}, slog.New(slog.DiscardHandler))
	if err := l4.Detach(recorded); err != nil {
		return err
	}
	if err := l4.Detach(dirs.PinDir); err != nil {
		return err
	}
	if served.unread == nil && served.unsaved {
		_ = served.write() // A full disk must not stop a detach.
	}
	if record.isOnlyProofOfServing() {
		return nil
	}
	return os.Remove(record.file.Path)
}

// FormerPinDir returns a previous node.pinDir that still holds a data path, or "" if there is none. lbd refuses
// to start while there is one. It changes nothing.
func FormerPinDir(dirs config.Dirs) (string, error) {
	recorded, err := NewPinRecord(dirs.StateDir).read()
	if recorded == "" || !bpfmaps.Pinned(recorded) || SameFile(recorded, dirs.PinDir) {
		return "", err
	}
	return recorded, nil
}

// PinnedListeners returns the listen addresses that the data path forwards without lbd, even if node.pinDir has been edited since. A UDP
// address ends in "/udp". The result is empty if nothing is pinned, or if this user cannot read the maps.
func PinnedListeners(dirs config.Dirs) (listeners []string) {
	former, _ := FormerPinDir(dirs)
	tcp, udp, _ := bpfmaps.Forwarded(cmp.Or(former, dirs.PinDir))
	for _, address := range tcp {
		listeners = append(listeners, address.String())
	}
	for _, address := range udp {
		listeners = append(listeners, address.String()+"/udp")
	}
	return listeners
}

// Claim records the node's pinDir. It fails if a data path is still pinned elsewhere.
// The caller holds the lock on stateDir.
func (r PinRecord) Claim(node config.Node) error {
	recorded, err := r.read()
	switch {
	case err != nil:
		return err
	case recorded != "" && bpfmaps.Pinned(recorded) && !SameFile(recorded, node.PinDir):
		return fmt.Errorf("node.pinDir is %s, but the data path pinned in %s would still take the traffic; "+
			"change it back, or run `lbd detach`, which ends its connections", node.PinDir, recorded)
	case node.Hook == l4.HookUserspace, recorded == node.PinDir:
		return nil
	}
	if err := r.file.Write(pinRecordContent{Version: pinRecordVersion, PinDir: node.PinDir, ListsServed: !r.isOnlyProofOfServing()}); err != nil {
		return fmt.Errorf("record node.pinDir: %w; name a node.stateDir that this user can write, with room to spare", err)
	}
	return nil
}

// RemoveIfUnused removes the record if no maps are pinned in the pinDir that it names. It keeps a record that is the only
// sign that this node has served, since the firewall check at a start is waived for listeners that may have run here before.
func (r PinRecord) RemoveIfUnused() {
	if recorded, _ := r.read(); recorded != "" && !bpfmaps.Pinned(recorded) && !r.isOnlyProofOfServing() {
		_ = os.Remove(r.file.Path) // A leftover record does no harm.
	}
}

// isOnlyProofOfServing reports whether lbd's first release wrote the record, and no [Served] list has been saved
// since. Such a record proves that the node has served, because that release removed the record when a start failed.
func (r PinRecord) isOnlyProofOfServing() bool {
	content, _ := r.file.Read() // The method read reports the error.
	_, err := os.Stat(servedFile(filepath.Dir(r.file.Path)).Path)
	return content.Version != 0 && !content.ListsServed && errors.Is(err, fs.ErrNotExist)
}

// read returns the recorded pinDir, or "" if there is no record.
func (r PinRecord) read() (string, error) {
	const advice = "remove the file if node.pinDir is still the one that lbd last ran with"
	content, err := r.file.Read()
	if content.Version != 0 && !filepath.IsAbs(content.PinDir) {
		err = r.file.Damaged()
	}
	_, unreadable := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil:
		return content.PinDir, nil
	case unreadable:
		return "", fmt.Errorf("node.stateDir: %w; run this as root, or as the user that runs lbd", err)
	case errors.Is(err, errDamaged):
		return "", fmt.Errorf("%w; %s", err, advice)
	default:
		return "", fmt.Errorf("%w; run the lbd that wrote it, or %s", err, advice)
	}
}

// SameFile reports whether two paths lead to one file or directory. It follows symbolic links, such as /var/run.
func SameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
