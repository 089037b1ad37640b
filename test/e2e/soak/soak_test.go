package soak

import (
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

// docs/performance.md says what this proves.
func TestSoak(t *testing.T) {
	rig.Parallel(t)
	s := newSoak(t)
	s.warmUp()
	start, descriptors := s.baseline()
	stopLoad := s.startLoad()
	// What the clients saw also explains a run that ends early.
	defer func() { s.account(stopLoad()) }()
	stopChanges := s.startChangingCluster()
	defer stopChanges()

	began := time.Now()
	s.injectFaults(*soakLength*2/5, true)
	// A new process would hide what the old one has leaked, so the last has to live through every fault.
	s.note("no more handovers or restarts")
	s.injectFaults(*soakLength-time.Since(began), false)
	stopChanges()
	stopLoad()
	s.note("lbd has dropped %v", s.Status().Drops)

	rig.Check(t, s.reloadWith(firstSoakSettings))
	s.awaitAllReady()
	s.expectCleanExits()
	s.awaitBaseline(start, descriptors)
}
