// Package statefile reads and writes the versioned JSON files in stateDir.
package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// ErrDamaged is in the error for a file that no lbd would have written.
var ErrDamaged = errors.New("damaged")

// File is a JSON file whose content has a "version" at its top.
type File[Content any] struct {
	Path string
	// Version changes when a field changes its meaning. New fields need none.
	Version int
	// Private keeps it from all but its owner.
	Private bool
}

// Read returns the zero value if there is no file.
func (f File[Content]) Read() (Content, error) {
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

// Damaged returns the error for content that makes no sense.
func (f File[Content]) Damaged() error { return fmt.Errorf("%s is %w", f.Path, ErrDamaged) }

// Write replaces the file whole, whenever the power may fail.
func (f File[Content]) Write(content Content) error {
	text, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return f.WriteJSON(append(text, '\n'))
}

// WriteJSON is Write for content that is encoded already.
func (f File[Content]) WriteJSON(text []byte) error {
	name, mode := f.Path+".new", fs.FileMode(0o666)
	if f.Private {
		mode = 0o600
		_ = os.Remove(name) // a draft that was left would keep its mode
	}
	draft, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(name) }() // gone already, unless a step failed
	_, err = draft.Write(text)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(name, f.Path); err != nil {
		return err
	}
	// The change is made by now, whether or not it can be hurried to the disk.
	if dir, err := os.Open(filepath.Dir(f.Path)); err == nil {
		_ = errors.Join(dir.Sync(), dir.Close())
	}
	return nil
}

// SetAside renames a file that could not be read, so that a write does not destroy
// it. It returns the new path, or "" if there is no file.
func (f File[Content]) SetAside() (string, error) {
	aside := f.Path + ".unread-" + time.Now().UTC().Format("20060102T150405")
	switch err := os.Rename(f.Path, aside); {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", err
	}
	return aside, nil
}
