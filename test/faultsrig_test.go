package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/eventually"
)

// faultRig is an lbd with two services on one VIP: the backends' echo servers at L4,
// and their web servers at L7.
type faultRig struct {
	*rig
	log string
}

// newFaultRig starts nothing yet.
func newFaultRig(t *testing.T, m mode) *faultRig {
	t.Helper()
	r := newRig(t, m)
	r.config.web = []string{"l7: {balance: request}"}
	return &faultRig{r, filepath.Join(r.logs, "lbd")}
}

// launch adds three backends unless there are some, and returns once lbd has them all ready.
func (f *faultRig) launch() {
	f.t.Helper()
	if len(f.servers) == 0 {
		for range 3 {
			f.addBackend()
		}
	}
	f.saveConfig()
	f.showOnFailure("lbd", f.log)
	f.restart()
	eventually.Succeeds(f.t, patience, f.allReady)
}

// restart starts an lbd on the saved config.
func (f *faultRig) restart() {
	f.t.Helper()
	log, err := os.OpenFile(f.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(f.t, err)
	defer log.Close()
	cmd := f.command("run")
	cmd.Stderr = log
	f.lbd, err = f.node.Start(cmd)
	check(f.t, err)
	f.awaitReady()
}

func (f *faultRig) allReady() (err error) {
	for _, pool := range f.status().Pools {
		for _, b := range pool.Backends {
			if b.State != ready {
				err = errors.Join(err, fmt.Errorf("%s of %s is %s: %s", b.Name, pool.Name, b.State, b.Reason))
			}
		}
	}
	return err
}

// logged returns the first line of the log that holds all the words, or "".
func (f *faultRig) logged(words ...string) string {
	f.t.Helper()
	text, err := os.ReadFile(f.log)
	check(f.t, err)
	for line := range strings.Lines(string(text)) {
		if holdsAll(line, words...) {
			return line
		}
	}
	return ""
}

func (f *faultRig) awaitLog(words ...string) {
	f.t.Helper()
	eventually.Succeeds(f.t, patience, func() error {
		if f.logged(words...) == "" {
			return fmt.Errorf("no line of the log holds %q", words)
		}
		return nil
	})
	f.t.Log(strings.TrimSpace(f.logged(words...)))
}

// expectNodeReady asks as keepalived does.
func (f *faultRig) expectNodeReady() {
	f.t.Helper()
	_, err := f.get("/readyz")
	check(f.t, err)
}

// established is what a fault must spare: connections at L4, and streams at L7.
type established struct {
	conns   conns
	streams streams
}

func (f *faultRig) establish() established {
	f.t.Helper()
	e := established{conns: f.open(12)}
	for _, http1 := range []bool{false, true} {
		e.streams = append(e.streams, f.connect(caller{http1: http1}).openStream(f.t))
	}
	return e
}

// expectRecovery waits until both tiers take new work, and then ends the streams.
func (f *faultRig) expectRecovery(e established) {
	f.t.Helper()
	eventually.Succeeds(f.t, patience, f.allReady)
	eventually.Succeeds(f.t, patience, func() error {
		c, err := f.dial()
		if err != nil {
			return err
		}
		return errors.Join(c.Close(), f.postAfresh())
	})
	e.conns.expectAlive(f.t, "the fault")
	e.streams.finish(f.t)
	f.expectNodeReady()
	if line := f.logged("not ready"); line != "" {
		f.t.Errorf("the node gave its traffic up: %s", line)
	}
}

// postAfresh makes a request on a new connection to the L7 tier.
func (f *faultRig) postAfresh() error {
	c, err := f.tryConnect(caller{})
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.post()
	return err
}
