package apiserver

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

// upgrade is a protocol for exec and port-forward, as the Upgrade header names it.
type upgrade string

const (
	viaWebSocket upgrade = "websocket"
	viaSPDY      upgrade = "SPDY/3.1"
)

// showHeaders makes kubectl log each response's headers.
const showHeaders = "--v=8"

var upgradeHeader = regexp.MustCompile(`(?m)\s\sUpgrade: (\S+)$`)

// everyUpgrade runs a test direct and through the L7 tier, with each protocol.
// The test returns its kubectl, run with showHeaders and ended.
func (f *frontProxyRig) everyUpgrade(t *testing.T, test func(*testing.T, kubectlCall) *kubectlRun) {
	t.Helper()
	for name, protocol := range map[string]upgrade{"WebSocket": viaWebSocket, "SPDY": viaSPDY} {
		t.Run(name, func(t *testing.T) {
			f.everyPath(t, func(t *testing.T, call kubectlCall) {
				for _, variable := range []string{"KUBECTL_REMOTE_COMMAND_WEBSOCKETS", "KUBECTL_PORT_FORWARD_WEBSOCKETS"} {
					call.env = append(call.env, fmt.Sprint(variable, "=", protocol == viaWebSocket))
				}
				// kubectl falls back to SPDY without a word, so see what the server agreed to.
				var got []upgrade
				for _, match := range upgradeHeader.FindAllStringSubmatch(test(t, call).stderr.String(), -1) {
					got = append(got, upgrade(match[1]))
				}
				if !slices.Equal(got, []upgrade{protocol}) {
					t.Errorf("the upgrades were %q, want one to %s", got, protocol)
				}
			})
		})
	}
}

func randomBytes(n int) string {
	data := make([]byte, n)
	_, _ = rand.Read(data) // It never fails.
	return string(data)
}

func (f *frontProxyRig) testExec(t *testing.T) {
	f.everyUpgrade(t, func(t *testing.T, call kubectlCall) *kubectlRun {
		k := f.startKubectl(t, call, "exec", showHeaders, "--stdin", podName, "--", "cat")
		const greeting = "hello"
		fmt.Fprintln(k.stdin, greeting)
		k.expectLine(t, greeting)

		data := randomBytes(1 << 20)
		got := k.finish(t, data)
		if got.Stdout != data {
			t.Errorf("%d bytes came back, which are not the %d sent", len(got.Stdout), len(data))
		}
		if want := fmt.Sprintf("echoed %d bytes", len(greeting+"\n"+data)); !strings.Contains(got.Stderr, want) || got.ExitStatus != execStatus {
			t.Errorf("exit status %d, want %d with %q", got.ExitStatus, execStatus, want)
		}
		return k
	})
}

func (f *frontProxyRig) testPortForward(t *testing.T) {
	f.everyUpgrade(t, func(t *testing.T, call kubectlCall) *kubectlRun {
		k := f.startKubectl(t, call, "port-forward", showHeaders, "--address=127.0.0.1", podName, ":80")
		var address string
		_, err := fmt.Sscanf(k.readLine(t), "Forwarding from %s -> 80", &address)
		rig.Check(t, err)

		// Both are open at once, in one tunnel.
		var conns []net.Conn
		for range 2 {
			conn, err := call.apiPath.from.Dial(t.Context(), "tcp", address)
			rig.Check(t, err)
			t.Cleanup(func() { conn.Close() })
			conns = append(conns, conn)
		}
		for _, conn := range conns {
			expectEcho(t, conn, "hello")
			expectEcho(t, conn, randomBytes(256<<10))
		}

		rig.Check(t, k.Signal(os.Interrupt))
		if got := k.finish(t, ""); got.ExitStatus != 0 {
			t.Errorf("exit status %d, want 0", got.ExitStatus)
		}
		return k
	})
}

func expectEcho(t *testing.T, conn net.Conn, data string) {
	t.Helper()
	rig.Check(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
	go func() { _, _ = io.WriteString(conn, data) }() // The echo shows what arrived.
	echo := make([]byte, len(data))
	_, err := io.ReadFull(conn, echo)
	rig.Check(t, err)
	if string(echo) != data {
		t.Errorf("the echo of %d bytes differs", len(data))
	}
}

// testLogs writes each line only after kubectl has printed the previous one. Then either side ends the
// stream, and the other must notice.
func (f *frontProxyRig) testLogs(t *testing.T, kubelet *kubelet) {
	f.everyPath(t, func(t *testing.T, call kubectlCall) {
		follow := func() (k *kubectlRun, log follower) {
			k = f.startKubectl(t, call, "logs", "-f", podName)
			select {
			case log = <-kubelet.followers:
			case <-k.Done():
				t.Fatal("kubectl ended before it reached the kubelet")
			}
			for i := range 3 {
				line := fmt.Sprint("line ", i)
				select {
				case log.lines <- line:
				case <-log.gone:
					t.Fatal("the request for the log was cut")
				}
				k.expectLine(t, line)
			}
			return k, log
		}

		k, log := follow()
		close(log.lines)
		if got := k.finish(t, ""); got != (kubectlResult{}) {
			t.Errorf("at the log's end, kubectl gave %+v", got)
		}

		k, log = follow()
		rig.Check(t, k.Kill())
		select {
		case <-log.gone:
		case <-time.After(rig.Patience):
			t.Error("the kubelet still serves a kubectl that has gone")
		}
	})
}
