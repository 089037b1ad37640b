package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// stateFile is a JSON file in stateDir, whose content has a "version" at its top.
type stateFile[Content any] struct {
	path string
	// version changes when a field changes its meaning. New fields need none.
	version int
}

// read returns the zero value if there is no file.
func (f stateFile[Content]) read() (Content, error) {
	var content, none Content
	text, err := os.ReadFile(f.path)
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
	case top.Version > f.version:
		return none, fmt.Errorf("%s has version %d, and this lbd knows version %d", f.path, top.Version, f.version)
	case err != nil, top.Version != f.version, json.Unmarshal(text, &content) != nil:
		return none, fmt.Errorf("%s is damaged", f.path)
	}
	return content, nil
}

// write replaces the file whole, whenever the power may fail.
func (f stateFile[Content]) write(content Content) error {
	draft, err := os.Create(f.path + ".new")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }() // gone already, unless a step failed
	err = json.NewEncoder(draft).Encode(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), f.path); err != nil {
		return err
	}
	// The change is made by now, whether or not it can be hurried to the disk.
	if dir, err := os.Open(filepath.Dir(f.path)); err == nil {
		_ = errors.Join(dir.Sync(), dir.Close())
	}
	return nil
}
