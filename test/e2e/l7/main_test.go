// Package l7 tests the L7 tier of one node: selection, backends, canaries, certificates and shutdown.
package l7

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
