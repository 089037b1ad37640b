package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/admin"
)

func TestFlowsShowsBothTiers(t *testing.T) {
	t.Parallel()
	a := newBackend(t, "a")
	n := newNode(t, a).start()
	expectExit(t, 0, n.args("flows", "--json"), "[]\n")
	if got := expectExit(t, 0, n.args("flows")); got != "" {
		t.Errorf("with no flows, the output is %q", got)
	}

	forwarded := n.dial("a")
	n.setL7("")
	expectExit(t, 0, n.args("reload"))
	defer n.connect(nil).streamFrom(a).Close()

	table := expectExit(t, 0, n.args("flows", "web"), "SERVICE  CLIENT", n.listen+"  p/a      l4    proxied", "p/a      l7    proxied  1 request open")
	if got := strings.Count(table, "\n"); got != 3 {
		t.Errorf("%d lines:\n%s", got, table)
	}
	var flows []admin.Flow
	if err := json.Unmarshal([]byte(expectExit(t, 0, n.args("flows", "--json"))), &flows); err != nil || len(flows) != 2 {
		t.Fatalf("flows %+v, error %v", flows, err)
	}
	for _, f := range flows {
		want := admin.TierL7
		if f.Client.String() == forwarded.LocalAddr().String() {
			want = admin.TierL4
		}
		toA := func(b admin.FlowBackend) bool { return b.Name == "a" && b.Address.String() == a.address }
		if f.Tier != want || f.Service != "web" || f.Listen.String() != n.listen || !slices.ContainsFunc(f.Backends, toA) {
			t.Errorf("the flow at %s is %+v", want, f)
		}
	}
	expectExit(t, exitFailed, n.args("flows", "wbe&x"), `no service is named "wbe&x"; the running config has web`)
}
