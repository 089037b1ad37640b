package test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

// The backend states, as users see them.
const (
	ready    = "ready"
	draining = "draining"
	down     = "down"
)

const configName = "lbd.yaml"

func (r *rig) saveConfig() string { return r.write(configName, r.config.yaml()) }

// command is `lbd ARGS -c FILE`.
func (r *rig) command(args ...string) *exec.Cmd {
	return exec.Command(lbdBinary(), append(args, "-c", filepath.Join(r.dir, configName))...)
}

// startLBD saves the config, and returns once lbd is ready at the right hook.
func (r *rig) startLBD() {
	r.t.Helper()
	r.saveConfig()
	r.lbd = r.start(r.node, r.command("run"))
	r.awaitReady()
}

// awaitPage returns once lbd answers with 200.
func (r *rig) awaitPage(path string) {
	r.t.Helper()
	eventually.Succeeds(r.t, patience, func() error {
		select {
		case <-r.lbd.Done():
			r.t.Fatalf("lbd ended: %v", r.lbd.Wait())
		default:
		}
		_, err := r.get(path)
		return err
	})
}

func (r *rig) awaitReady() {
	r.t.Helper()
	r.awaitPage("/readyz")
	hook := r.config.mode.hook
	if got := r.status().Hook; got != string(hook) {
		r.t.Fatalf("lbd uses hook %s, want %s", got, hook)
	}
	check(r.t, r.node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err == nil && hook == l4.HookXDP && eth0.Attrs().Xdp.AttachMode != nl.XDP_ATTACHED_DRV {
			return errors.New("eth0 has no XDP program in driver mode")
		}
		return err
	}))
}

// run runs a command to its end on the node.
func (r *rig) run(cmd *exec.Cmd) (output string, exitStatus int) {
	r.t.Helper()
	var text strings.Builder
	cmd.Stdout, cmd.Stderr = &text, &text
	process, err := r.node.Start(cmd)
	check(r.t, err)
	select {
	case <-process.Done():
	case <-time.After(patience):
		_ = process.Stop(os.Kill)
		r.t.Fatalf("%s did not end:\n%s", cmd, &text)
	}
	return text.String(), cmd.ProcessState.ExitCode()
}

// mustRun runs an lbd command that has to succeed.
func (r *rig) mustRun(args ...string) string {
	r.t.Helper()
	output, exitStatus := r.run(r.command(args...))
	if exitStatus != 0 {
		r.t.Fatalf("lbd %s: exit status %d:\n%s", strings.Join(args, " "), exitStatus, output)
	}
	return output
}

// reload puts the rig's config in force.
func (r *rig) reload() {
	r.t.Helper()
	r.saveConfig()
	r.mustRun("reload")
}

// printedStatus is what `lbd status --json` says.
func (r *rig) printedStatus() (status admin.Status) {
	r.t.Helper()
	check(r.t, json.Unmarshal([]byte(r.mustRun("status", "--json")), &status))
	return status
}

// status asks the admin socket, which is cheap enough to poll.
func (r *rig) status() admin.Status {
	r.t.Helper()
	status, err := admin.NewClient(r.config.stateDir).Status(r.t.Context())
	check(r.t, err)
	return status
}

// backend returns the zero value for one that lbd does not list.
func (r *rig) backend(name string) admin.Backend {
	r.t.Helper()
	for _, pool := range r.status().Pools {
		if backend, ok := pool.Backend(name); ok {
			return backend
		}
	}
	return admin.Backend{}
}

func (r *rig) awaitState(state string, names ...string) {
	r.t.Helper()
	for _, name := range names {
		eventually.Succeeds(r.t, patience, func() error { return r.hasState(name, state) })
	}
}

func (r *rig) hasState(name, state string) error {
	r.t.Helper()
	if b := r.backend(name); b.State != state {
		return fmt.Errorf("%s is %q (%s), want %s", name, b.State, b.Reason, state)
	}
	return nil
}

func (r *rig) awaitConnections(name string, want int) {
	r.t.Helper()
	eventually.Succeeds(r.t, patience, func() error {
		if got := r.backend(name).Connections; got != want {
			return fmt.Errorf("lbd counts %d connections to %s, want %d", got, name, want)
		}
		return nil
	})
}

func (r *rig) expectNoResets() {
	r.t.Helper()
	for reason, n := range r.status().Resets {
		if n > 0 {
			r.t.Errorf("lbd reset %d connections: %s", n, reason)
		}
	}
}

// get fetches a page from lbd's metrics address.
func (r *rig) get(path string) (string, error) {
	return fetch(r.node, http.MethodGet, "http://"+r.config.metrics+path)
}

// fetch makes a request from a host, and fails unless the answer is 200.
func fetch(from *lab.Host, method, url string) (string, error) {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return "", err
	}
	client := http.Client{Timeout: patience, Transport: &http.Transport{DialContext: from.Dial, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s %s: %s: %s", method, url, response.Status, body)
	}
	return string(body), err
}
