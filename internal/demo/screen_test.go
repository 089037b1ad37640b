package demo

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/lbd/lbd/internal/admin"
)

// perform returns what a screen writes for a short demo.
func perform(t *testing.T, terminal bool) string {
	t.Helper()
	var out strings.Builder
	synctest.Test(t, func(*testing.T) {
		s := newScreen(&out)
		s.terminal = terminal
		time.Sleep(time.Second)
		s.show([]admin.Backend{
			{Name: "web-1", State: "draining", Reason: "/readyz 500", Traffic: admin.Traffic{Connections: 15, Share: 0.25}},
			{Name: "web-2", State: "ready", Reason: "probes pass", Traffic: admin.Traffic{Connections: 45, Share: 0.75}},
		}, requestCounts{sent: 100})
		time.Sleep(500 * time.Millisecond)
		s.announce("web-1 is back")
		s.conclude(requestCounts{sent: 150, failed: 1})
	})
	return out.String()
}

func TestPipeGetsPlainLines(t *testing.T) {
	const want = ` 1.0s  web-1  25% draining  web-2  75% ready     100 sent, 0 failed
 1.5s  web-1 is back

150 requests sent, 1 failed
`
	if diff := cmp.Diff(want, perform(t, false)); diff != "" {
		t.Error(diff)
	}
}

func TestTerminalGetsATableRedrawnBelowTheEvents(t *testing.T) {
	const table = wrapOff + `
BACKEND  STATE     CONNS  SHARE                      WHY
web-1    ` + yellow + `draining     15  █████░░░░░░░░░░░░░░░` + plain + `  25%  /readyz 500
web-2    ` + green + `ready        45  ███████████████░░░░░` + plain + `  75%  ` + `

100 requests sent, 0 failed
` + wrapOn
	const want = table + "\x1b[6F\x1b[J 1.5s  web-1 is back\n" + table + "\x1b[2F\x1b[J\n150 requests sent, 1 failed\n"
	if diff := cmp.Diff(want, perform(t, true)); diff != "" {
		t.Error(diff)
	}
}
