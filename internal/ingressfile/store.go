// Package ingressfile keeps the objects behind the Ingress routes in stateDir, so
// that the next lbd has the routes before it hears from the API.
package ingressfile

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/kube/ingress"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/internal/statefile"
)

const (
	// A save is followed by a pause of so many times its length, within these bounds.
	pauseFactor = 20
	minPause    = 50 * time.Millisecond
	maxPause    = 5 * time.Second
)

// Store saves in the background what it was last given. It is safe for concurrent use.
type Store struct {
	log  *slog.Logger
	file statefile.File[content]
	// latest is nil until Keep or Forget is called.
	latest  atomic.Pointer[state]
	changed chan struct{}

	mu      sync.Mutex // guards the rest, and is held for the length of a save
	saved   *state
	encoder encoder
	// foreign is set while the file holds what this lbd could not read.
	foreign bool
	failing bool
	// lent is set while the file is a successor's to write.
	lent bool
}

// state has no result if there is to be no file.
type state struct {
	objects ingress.Objects
	result  *model.Model
}

// New touches no file.
func New(stateDir string, log *slog.Logger) *Store {
	file := statefile.File[content]{Path: filepath.Join(stateDir, "ingresses.json"), Version: version, Private: true}
	return &Store{log: log, file: file, changed: make(chan struct{}, 1)}
}

// Load returns what an earlier process kept, and the classes for which that is all
// there was. A file that it cannot read is set aside before the first save.
func (s *Store) Load() (_ ingress.Objects, classes []string, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, err := s.file.Read()
	if err == nil && !c.whole() {
		c, err = content{}, s.file.Damaged()
	}
	s.foreign = err != nil
	return ingress.Objects{
		Ingresses: c.Ingresses, Services: c.Services, EndpointSlices: c.EndpointSlices, Secrets: c.Secrets, Policies: c.Policies,
	}, c.Classes, err
}

// Keep has those objects saved that result, their translation, rests on. It never blocks.
func (s *Store) Keep(objects ingress.Objects, result *model.Model) {
	if latest := s.latest.Load(); latest != nil && latest.result == result {
		return
	}
	s.latest.Store(&state{objects, result})
	s.wake()
}

// Forget has the file removed, since it would go out of date and holds keys.
func (s *Store) Forget() { s.Keep(ingress.Objects{}, nil) }

func (s *Store) wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Run saves the changes until ctx ends, and then the last of them.
func (s *Store) Run(ctx context.Context) {
	defer s.saveChanges()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		}
		began, pause := time.Now(), maxPause
		if s.saveChanges() {
			pause = min(max(pauseFactor*time.Since(began), minPause), maxPause)
		} else {
			s.wake()
		}
		_ = sleep.For(ctx, pause)
	}
}

func (s *Store) saveChanges() (ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lent || s.latest.Load() == s.saved {
		return true
	}
	err := s.save()
	switch {
	case err != nil && !s.failing:
		s.log.Error("cannot save the Ingresses, which a start without the API needs; will keep trying", "error", err)
	case err == nil && s.failing:
		s.log.Info("the Ingresses are saved again")
	}
	s.failing = err != nil
	return err == nil
}

func (s *Store) save() error {
	latest := s.latest.Load()
	var err error
	switch {
	case latest == nil:
	case latest.result != nil:
		err = s.write(latest)
	case !s.foreign:
		s.encoder = encoder{}
		if _, absent := os.Lstat(s.file.Path); absent == nil {
			err = os.Remove(s.file.Path)
		}
	}
	if err == nil {
		s.saved = latest
	}
	return err
}

func (s *Store) write(latest *state) error {
	text, err := s.encoder.encode(slices.Sorted(maps.Keys(latest.result.RouteTables)), needed(latest.objects, latest.result))
	if err != nil {
		return err
	}
	if s.foreign {
		aside, err := s.file.SetAside()
		if err != nil {
			return err
		}
		if aside != "" {
			s.log.Warn("set aside a file that this lbd could not read", "file", aside)
		}
		s.foreign = false
	}
	return s.file.WriteJSON(text)
}

// Lend saves for a successor, whatever may have become of the file, and then leaves
// that alone until [Store.Reclaim].
func (s *Store) Lend() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.save(); err != nil {
		return fmt.Errorf("save the Ingresses for the new process: %w; make room in node.stateDir, and make it writable", err)
	}
	s.lent = true
	return nil
}

// Reclaim undoes Lend.
func (s *Store) Reclaim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lent = false
	s.wake()
}
