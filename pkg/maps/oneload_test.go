package maps

import (
	"flag"
	"os"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
)

var oneLoad = flag.Bool("one-load", false,
	"load the programs once for all uses of eachSetting, since the verifier is slow under emulation")

// settingMaps are maps, with the number of settings that have used them.
type settingMaps struct {
	*Maps
	used uint16
}

var commonMaps *settingMaps

func mapsForSettings(t *testing.T) *settingMaps {
	t.Helper()
	if !*oneLoad {
		return &settingMaps{Maps: openMaps(t, 4096)}
	}
	if commonMaps == nil {
		labtest.NeedRoot(t)
		// The mount that Open makes goes with this process's mount namespace.
		dir, err := os.MkdirTemp("", "lbd-one-load") //nolint:usetesting // It outlives the test.
		must(t, err)
		m, err := Open(Options{PinDir: dir, MaxFlows: 4096})
		must(t, err)
		must(t, m.Start())
		commonMaps = &settingMaps{Maps: m}
	}
	return commonMaps
}
