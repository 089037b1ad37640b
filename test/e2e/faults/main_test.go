// Package faults tests lbd when a resource runs out or the network breaks.
package faults

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
