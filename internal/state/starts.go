package state

import (
	"log/slog"
	"os"
	"path/filepath"
)

const startsVersion = 1

// Starts is the file that counts the processes in a row that have crashed soon after their start. Each process
// adds one as it starts, and removes the file once it has lasted, or when it stops in order.
type Starts struct{ file file[startsContent] }

type startsContent struct {
	Version int `json:"version"`
	Count   int `json:"count"`
}

// NewStarts returns the record in stateDir.
func NewStarts(stateDir string) Starts {
	return Starts{file[startsContent]{Path: filepath.Join(stateDir, "starts.json"), Version: startsVersion}}
}

// Add counts this process's start, and returns how many crashes came before it. A file that cannot be read counts as none.
func (s Starts) Add(log *slog.Logger) (crashes int) {
	content, err := s.file.Read()
	if err != nil {
		_, err = s.file.SetAside()
	}
	if err == nil {
		err = s.file.Write(startsContent{startsVersion, content.Count + 1})
	}
	if err != nil {
		log.Warn("cannot count this start, so repeated crashes would not withdraw the routed addresses", "error", err)
	}
	return content.Count
}

// Clear forgets the starts so far. It leaves a file that it cannot read.
func (s Starts) Clear() {
	if content, _ := s.file.Read(); content.Count > 0 {
		_ = os.Remove(s.file.Path) // A leftover count only delays the readiness of a later start.
	}
}
