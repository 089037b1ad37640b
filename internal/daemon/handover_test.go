package daemon

import "testing"

func TestTheNamesOfTheFilesAreAsReleased(t *testing.T) {
	if got := [...]string{stateDirFile, adminFile, metricsFile}; got != [...]string{"stateDir", "admin", "metrics"} {
		t.Errorf("the names are %q; changing one takes a new handover.Version", got)
	}
}
