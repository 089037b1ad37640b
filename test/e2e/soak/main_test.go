// Package soak keeps lbd under load and random faults, accounts for each request, and looks for leaks.
package soak

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m, asSoakBackend) }
