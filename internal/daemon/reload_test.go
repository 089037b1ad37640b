package daemon

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/pkg/l4"
)

func TestARefusedReloadAdvisesWhatWillStart(t *testing.T) {
	const handover, restart, detach = "lbd handover", "; restart lbd", "lbd detach"
	for _, tc := range []struct {
		key  string
		hook l4.Hook
		edit func(*config.Node)
		want string
	}{
		{"maxFlows", l4.HookAuto, func(n *config.Node) { n.MaxFlows++ }, handover},
		{"pinDir", l4.HookAuto, func(n *config.Node) { n.PinDir = "/new" }, detach},
		{"hook", l4.HookXDP, func(n *config.Node) { n.Hook = l4.HookUserspace }, detach},
		{"hook", l4.HookXDP, func(n *config.Node) { n.Hook = l4.HookTC }, handover},
		{"stateDir", l4.HookXDP, func(n *config.Node) { n.StateDir = "/state" }, restart},
		{"hook", l4.HookUserspace, func(n *config.Node) { n.Hook = l4.HookTC }, restart},
		{"maxFlows", l4.HookUserspace, func(n *config.Node) { n.MaxFlows++ }, handover},
		{"interfaces", l4.HookAuto, func(n *config.Node) { n.Interfaces = []string{"eth1"} }, handover},
		{"interfaces", l4.HookAuto, func(n *config.Node) { n.Interfaces, n.PinDir = []string{"eth1"}, "/new" }, detach},
		{"stateDir", l4.HookAuto, func(n *config.Node) { n.StateDir, n.PinDir = "/state", "/new" }, "lbd detach` with the old file"},
	} {
		running := config.Node{Hook: tc.hook}
		next := running
		tc.edit(&next)
		err := needsRestart(running, next)
		if err == nil || !strings.Contains(err.Error(), "node."+tc.key) || !strings.Contains(err.Error(), tc.want) ||
			tc.want != restart && strings.Contains(err.Error(), restart) {
			t.Errorf("%s under %s: got %v, want only %q", tc.key, tc.hook, err, tc.want)
		}
	}
}
