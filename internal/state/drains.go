package state

import (
	"path/filepath"

	"github.com/lbd/lbd/internal/model"
)

const drainsVersion = 1

// DrainFile holds the requests that `lbd drain` made for this node alone.
type DrainFile struct{ file file[drainsContent] }

type drainsContent struct {
	Version  int                  `json:"version"`
	Requests []model.DrainRequest `json:"requests"`
}

// NewDrainFile returns the file in stateDir.
func NewDrainFile(stateDir string) DrainFile {
	return DrainFile{file[drainsContent]{Path: filepath.Join(stateDir, "drains.json"), Version: drainsVersion}}
}

// Read returns the requests, or none if there is no file.
func (f DrainFile) Read() ([]model.DrainRequest, error) {
	content, err := f.file.Read()
	return content.Requests, err
}

// Write replaces the requests.
func (f DrainFile) Write(requests []model.DrainRequest) error {
	return f.file.Write(drainsContent{Version: drainsVersion, Requests: requests})
}
