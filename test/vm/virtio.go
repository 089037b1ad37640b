//go:build vm

package vm

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"

	"github.com/lbd/lbd/test/internal/rig"
)

// Clients are on eth3, and the backend is on eth4.
const virtioNetwork = `
ip address add 10.3.0.1/24 dev eth3
ip address add 10.4.0.1/24 dev eth4
ip link set eth3 up
ip link set eth4 up
tc qdisc add dev eth3 clsact`

const virtioConfig = `version: 1
node: {maxFlows: 4096}
services:
  - {name: web, listen: [10.3.0.100:80], pool: web, allow: [10.3.0.0/24]}
pools:
  - {name: web, backends: [{address: 10.4.0.2:80}]}
`

// The last two match every packet and end the chain, as Cilium's filter does.
const (
	firewallFilter = "tc filter add dev eth3 ingress prio 1 protocol ip u32 match ip src 10.3.0.3/32 action drop"
	u32Filter      = "tc filter add dev eth3 ingress prio 1 protocol all u32 match u32 0 0 flowid 1:1"
	bpfFilter      = "tc filter add dev eth3 ingress prio 1 protocol all handle 1 bpf bytecode '1,6 0 0 4294967295'"
)

// testVirtio runs the packaged lbd under hook: auto between two virtio-net devices, on a
// kernel that lists no XDP features and has no tcx.
func testVirtio(t *testing.T, g guest, outside, inside *lab.Segment) {
	client, backend := g.site.lab.Host("outsider"), g.site.lab.Host("insider")
	outside.Join(client, "eth0", "10.3.0.2/24")
	inside.Join(backend, "eth0", "10.4.0.2/24")
	listener, err := backend.Listen("tcp", ":80")
	rig.Check(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1<<18)) })}
	go func() { _ = server.Serve(listener) }() // It ends with Close.
	defer server.Close()

	web := &http.Client{Transport: &http.Transport{DialContext: client.Dial}, Timeout: patience}
	defer web.CloseIdleConnections()
	expectForwarding := func() {
		t.Helper()
		response, err := web.Get("http://10.3.0.100/")
		rig.Check(t, err)
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
		rig.Check(t, err)
	}
	expectOutput := func(script, words string) {
		t.Helper()
		if output, _ := g.try(script); !strings.Contains(output, words) {
			t.Errorf("%s printed\n%s\nwant %q", script, output, words)
		}
	}
	const (
		filters = "tc filter show dev eth3 ingress | grep -o 'pref [0-9]* bpf chain 0 handle 0x1b. lbd' | cut -d ' ' -f 2"
		journal = "journalctl -u lbd --no-pager"
	)
	awaitPriority := func(want string) {
		t.Helper()
		eventually.Succeeds(t, patience, func() error {
			if got := g.run(t, filters); got != want {
				return fmt.Errorf("lbd's filter has priority %q, want %s", got, want)
			}
			return nil
		})
	}

	g.write(t, "/etc/lbd/lbd.yaml", virtioConfig)
	g.run(t, virtioNetwork+"\n"+u32Filter)
	const refusal = "u32 filter with tc priority 1 runs first"
	expectOutput("lbd doctor", refusal)
	expectOutput("lbd run", refusal)
	g.expect(t, "ip link show | grep -c ' xdp ' || true", "0")

	g.run(t, "tc filter del dev eth3 ingress; "+firewallFilter+"; systemctl start lbd")
	defer g.run(t, "systemctl stop lbd; lbd detach; test -z \"$("+filters+")\"")
	g.expect(t, "ip link show | grep -c ' xdp '", "2")
	awaitPriority("445")
	expectForwarding()
	expectOutput(journal, "using tc in place of XDP redirects")

	// Only the kernel can carry the connection through this.
	g.run(t, "systemctl stop lbd; tc filter del dev eth3 ingress prio 1")
	expectForwarding()
	g.run(t, bpfFilter)
	expectOutput("lbd doctor", "the bpf filter with tc priority 1 runs before lbd's")
	g.run(t, "systemctl start lbd")
	awaitPriority("1")
	expectForwarding()
	expectOutput("lbd doctor", "traffic from other interfaces is forwarded at tc")
	g.run(t, "systemctl stop lbd")
	expectForwarding()
}
