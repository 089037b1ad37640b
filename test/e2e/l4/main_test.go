// Package l4 tests the L4 tier of one node, as backends change and fail.
package l4

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
