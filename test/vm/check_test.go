//go:build vm

package vm

import (
	"os/exec"
	"strings"
	"testing"
)

// The lab shows that vagrant/rolling-restart can pass. This shows that it can fail.
func TestTheCheckNoticesFaults(t *testing.T) {
	const status = `echo BACKEND ADDRESS STATE CONNS; echo one 10.0.0.1:80 $(cat state || echo ready 1)`
	for _, c := range []struct{ name, args, want string }{
		{"a failed request", `--restart 'touch broken' --request '! rm broken || ! echo it broke' one`, " 1 failed\n      1 it broke"},
		{"a failed restart", `--restart false one`, "could not restart one"},
		{"a backend that stays down", `--restart 'echo down 0 >state' --patience 3 one`, "waited 3s for "},
		{"a drain that does not end", `--drain 'echo draining 1 >state' --patience 3 one`, "waited 3s for "},
		{"an unknown backend", `--patience 0 two`, "for two to be ready"},
		{"a client that is gone", `--client 'read -r line; echo no route' one`, "the client stopped: no route"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := exec.Command("sh", "-c", `script=$PWD/../../vagrant/rolling-restart; cd "$1"; `+
				`"$script" --status "$2" --request true --restart true `+c.args, "sh", t.TempDir(), status)
			output, _ := cmd.CombinedOutput()
			if cmd.ProcessState.ExitCode() != 1 || !strings.Contains(string(output), c.want) {
				t.Errorf("it ended with %v, having printed:\n%s\nwant status 1 and %q", cmd.ProcessState, output, c.want)
			}
		})
	}
}
