//go:build vm

package vm

import (
	"testing"
)

// TestThePackagesLife takes one machine from installation to purge.
func TestThePackagesLife(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"install", a.install},
		{"native XDP", a.forward},
		{"doctor", a.doctor},
		{"rolling restart", a.roll},
		{"hold connections", func(*testing.T) { a.hold(t) }},
		{"reload", a.reload},
		{"restart", a.restart},
		{"SIGKILL", a.kill},
		{"upgrade", a.upgrade},
		{"old processes", a.keepsStreams},
		{"confinement", a.confinement},
		{"watchdog", a.feedsWatchdog},
		{"firewall", a.meetsFirewall},
		{"reboot", a.survivesReboot},
		{"purge", a.purge},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t); spread(t, a.held) }) {
			return
		}
	}
}
