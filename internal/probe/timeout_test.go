package probe_test

import (
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/probe"
)

func TestAStallOfTheProcessDoesNotUseUpTheTimeout(t *testing.T) {
	// It stalls in a child, since sudo and shells take a stop of their own child for job control.
	const inChild = "LBD_TEST_STALL"
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
		return
	}
	h := health(model.ProbeHTTP)
	h.Timeout = 2 * time.Second
	backend := serveRaw(t, func(conn *net.TCPConn) {
		if err := exec.CommandContext(t.Context(), "sh", "-c", "kill -STOP $PPID; sleep 2.1; kill -CONT $PPID").Run(); err != nil {
			t.Error(err)
		}
		respond(200, "")(conn)
	})
	expect(t, probe.New(h), backend, pool.Passed, "")
}
