package demo

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/lab"
)

// readyTimeout bounds each wait for lbd.
const readyTimeout = 15 * time.Second

// balancer is an `lbd run` process.
type balancer struct {
	*admin.Client
	process *lab.Process
	// log may be read once the process has ended.
	log bytes.Buffer
}

// startBalancer runs lbd with all its files in dir, until the lab closes.
func startBalancer(program, dir string, n *network) (*balancer, error) {
	path := filepath.Join(dir, "lbd.yaml")
	err := os.WriteFile(path, n.config(), 0o600)
	if err != nil {
		return nil, err
	}
	b := &balancer{Client: admin.NewClient(filepath.Join(dir, "state"))}
	cmd := exec.Command(program, "run", "-c", path)
	cmd.Stdout, cmd.Stderr = &b.log, &b.log
	// Ctrl-C must reach the demo alone, which stops the clients before lbd.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	b.process, err = n.start(cmd)
	return b, err
}

func (n *network) config() []byte {
	config := fmt.Appendf(nil, `version: 1
node: {hook: %s, metrics: %q, stateDir: state, pinDir: pins, maxFlows: 65536}
services:
  - {name: web, listen: %q, pool: web, balance: least-conn}
pools:
  - name: web
    health: {type: http, path: /readyz, interval: 250ms}
    backends:
`, n.hook, n.metrics, n.vip)
	for _, b := range n.backends {
		config = fmt.Appendf(config, "      - {name: %s, address: %q}\n", b.name, b.address)
	}
	return config
}

// awaitReady waits until lbd serves, with every backend ready.
func (b *balancer) awaitReady(ctx context.Context) error {
	timeout := time.After(readyTimeout)
	for !b.ready(ctx) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-b.process.Done():
			return fmt.Errorf("`lbd run` ended too soon, and said:\n%s", &b.log)
		case <-timeout:
			_ = b.process.Stop(os.Kill)
			return fmt.Errorf("`lbd run` found a backend unready for %v, and said:\n%s", readyTimeout, &b.log)
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}

func (b *balancer) ready(ctx context.Context) bool {
	status, err := b.Status(ctx)
	unready := func(b admin.Backend) bool { return b.State != "ready" }
	return err == nil && status.Ready && !slices.ContainsFunc(status.Pools[0].Backends, unready)
}
