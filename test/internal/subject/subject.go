// Package subject runs the lbd that a benchmark measures.
package subject

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/lab"
)

const patience = time.Minute

// LBD is a running lbd. It ends with its lab, and what it has pinned goes with it.
type LBD struct {
	*lab.Process
	Admin *admin.Client
	// Config is the path of its file, and PinDir that by which other processes reach its maps.
	Config, PinDir string
	// TookToStart is the time until it was ready.
	TookToStart time.Duration
	log         string
}

// Start returns once lbd is ready. body is its file from "services" on, and dir an empty directory.
func Start(ctx context.Context, node *lab.Host, program, dir, body string) (*LBD, error) {
	return StartAt(ctx, "auto", node, program, dir, body)
}

// StartAt is Start with the given node.hook.
func StartAt(ctx context.Context, hook string, node *lab.Host, program, dir, body string) (*LBD, error) {
	state, pins := filepath.Join(dir, "state"), filepath.Join(dir, "pins")
	l := &LBD{Admin: admin.NewClient(state), Config: filepath.Join(dir, "lbd.yaml"), log: filepath.Join(dir, "lbd.log")}
	head := fmt.Sprintf("version: 1\nnode: {stateDir: %q, pinDir: %q, hook: %q}\n", state, pins, hook)
	if err := os.WriteFile(l.Config, []byte(head+body), 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(l.log)
	if err != nil {
		return nil, err
	}
	defer log.Close()

	cmd := exec.Command(program, "run", "-c", l.Config)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	began := time.Now()
	if l.Process, err = node.Start(cmd); err != nil {
		return nil, err
	}
	l.PinDir = fmt.Sprintf("/proc/%d/root%s", l.Pid, pins)
	if err := l.awaitReady(ctx, node); err != nil {
		return nil, l.WithLog(err)
	}
	l.TookToStart = time.Since(began)
	return l, nil
}

func (l *LBD) awaitReady(ctx context.Context, node *lab.Host) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client := &http.Client{Transport: &http.Transport{DialContext: node.Dial}}
	defer client.CloseIdleConnections()
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, "http://127.0.0.1:9180/readyz", nil)
	if err != nil {
		return err
	}
	for {
		if response, err := client.Do(request); err == nil {
			_ = response.Body.Close() // there is none
			if response.StatusCode == http.StatusOK {
				return nil
			}
		}
		select {
		case <-l.Done():
			return fmt.Errorf("lbd has ended: %w", l.Wait())
		case <-ctx.Done():
			return fmt.Errorf("await lbd's readiness: %w", ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// WithLog adds the end of lbd's log to an error.
func (l *LBD) WithLog(err error) error {
	const most = 4000
	log, _ := os.ReadFile(l.log) // the error matters more
	return fmt.Errorf("%w\nlbd's log ends:\n%s", err, log[max(0, len(log)-most):])
}
