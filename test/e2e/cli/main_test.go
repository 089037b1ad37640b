// Package cli tests how lbd refuses to start, `lbd detach` and `lbd demo`.
package cli

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
