// Package upgrade tests handovers, and upgrades from the first release.
package upgrade

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
