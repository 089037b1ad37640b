// Package state reads and writes every versioned file in node.stateDir:
//
//   - drains.json holds the requests of `lbd drain` ([DrainFile]).
//   - kubernetes.json holds the endpoints and drain Leases that the API last listed ([APICache]).
//   - ingresses.json holds the objects behind the Ingresses, Gateways and LoadBalancer Services ([Objects]).
//   - addresses.json holds the addresses of Gateways and Services ([Addresses]).
//   - hosts.json holds the last addresses of the backends' host names ([Hosts]).
//   - served.json holds the listeners that the node has served ([Served]).
//   - starts.json counts the recent starts that ended in a crash ([Starts]).
//   - pindir.json says where the data path is pinned ([PinRecord]).
//
// A file that is damaged, or of a later version, is never overwritten.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// errDamaged is wrapped in the error for a file whose content is invalid.
var errDamaged = errors.New("damaged")

// file is a JSON file with a top-level "version" field.
type file[Content any] struct {
	Path string
	// Version changes when a field changes its meaning. A new field needs no new version.
	Version int
	// Private makes the file readable by its owner only.
	Private bool
}

// Read returns the file's content, or the zero value if there is no file.
func (f file[Content]) Read() (Content, error) {
	var content, none Content
	text, err := os.ReadFile(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return none, nil
	}
	if err != nil {
		return none, err
	}
	var top struct {
		Version int `json:"version"`
	}
	switch err := json.Unmarshal(text, &top); {
	case top.Version > f.Version:
		return none, fmt.Errorf("%s has version %d, and this lbd knows version %d", f.Path, top.Version, f.Version)
	case err != nil, top.Version != f.Version, json.Unmarshal(text, &content) != nil:
		return none, f.Damaged()
	}
	return content, nil
}

// Damaged returns the error for a file whose content is invalid.
func (f file[Content]) Damaged() error { return fmt.Errorf("%s is %w", f.Path, errDamaged) }

// Write replaces the file atomically, so a power failure leaves either the old or the new content.
func (f file[Content]) Write(content Content) error {
	return f.WriteWith(func(w io.Writer) error { return json.NewEncoder(w).Encode(content) })
}

// WriteWith is Write for content that a function encodes.
func (f file[Content]) WriteWith(encode func(io.Writer) error) error {
	name, mode := f.Path+".new", fs.FileMode(0o666)
	if f.Private {
		mode = 0o600
		_ = os.Remove(name) // A leftover temporary file would keep its mode.
	}
	draft, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(name) }() // It is gone already, unless a step failed.
	if err := errors.Join(encode(draft), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(name, f.Path); err != nil {
		return err
	}
	// The rename has taken effect, so a failure to sync the directory is no error.
	if dir, err := os.Open(filepath.Dir(f.Path)); err == nil {
		_ = errors.Join(dir.Sync(), dir.Close())
	}
	return nil
}

// SetAside renames a file that could not be read, so that a write does not destroy
// it. It returns the new path, or "" if there is no file.
func (f file[Content]) SetAside() (string, error) {
	aside := f.Path + ".unread-" + time.Now().UTC().Format("20060102T150405")
	switch err := os.Rename(f.Path, aside); {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", err
	}
	return aside, nil
}
