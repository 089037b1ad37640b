package rig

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
	Ready    = "ready"
	Draining = "draining"
	Down     = "down"
)

// ConfigName is the name of the config file in the rig's Dir.
const ConfigName = "lbd.yaml"

// SaveConfig writes the config file, and returns its path.
func (r *Rig) SaveConfig() string { return r.Write(ConfigName, r.Config.YAML()) }

// Command returns the command `lbd ARGS -c FILE`.
func (r *Rig) Command(args ...string) *exec.Cmd {
	return exec.Command(Binary(), append(args, "-c", filepath.Join(r.Dir, ConfigName))...)
}

// StartLBD saves the config, and returns once lbd is ready at the right hook.
func (r *Rig) StartLBD() {
	r.T.Helper()
	r.SaveConfig()
	r.LBD = r.Start(r.Node, r.Command("run"))
	r.AwaitReady()
}

// StartLogged starts cmd on the node, and appends its standard error to the file log.
func (r *Rig) StartLogged(cmd *exec.Cmd, log string) *lab.Process {
	r.T.Helper()
	file, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	Check(r.T, err)
	defer file.Close()
	cmd.Stderr = file
	process, err := r.Node.Start(cmd)
	Check(r.T, err)
	return process
}

// AwaitPage waits until a path of lbd's metrics address answers with 200.
func (r *Rig) AwaitPage(path string) {
	r.T.Helper()
	eventually.Succeeds(r.T, Patience, func() error {
		select {
		case <-r.LBD.Done():
			r.T.Fatalf("lbd ended: %v", r.LBD.Wait())
		default:
		}
		_, err := r.Get(path)
		return err
	})
}

// AwaitReady waits until lbd is ready, and checks that it uses the config's hook.
func (r *Rig) AwaitReady() {
	r.T.Helper()
	r.AwaitPage("/readyz")
	hook := r.Config.Mode.Hook
	if got := r.Status().Hook; got != string(hook) {
		r.T.Fatalf("lbd uses hook %s, want %s", got, hook)
	}
	Check(r.T, r.Node.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err == nil && hook == l4.HookXDP && eth0.Attrs().Xdp.AttachMode != nl.XDP_ATTACHED_DRV {
			return errors.New("eth0 has no XDP program in driver mode")
		}
		return err
	}))
}

// Run runs a command to its end on the node.
func (r *Rig) Run(cmd *exec.Cmd) (output string, exitStatus int) {
	r.T.Helper()
	var text strings.Builder
	cmd.Stdout, cmd.Stderr = &text, &text
	process, err := r.Node.Start(cmd)
	Check(r.T, err)
	select {
	case <-process.Done():
	case <-time.After(Patience):
		_ = process.Stop(os.Kill)
		r.T.Fatalf("%s did not end:\n%s", cmd, &text)
	}
	return text.String(), cmd.ProcessState.ExitCode()
}

// MustRun runs an lbd command that has to succeed.
func (r *Rig) MustRun(args ...string) string {
	r.T.Helper()
	output, exitStatus := r.Run(r.Command(args...))
	if exitStatus != 0 {
		r.T.Fatalf("lbd %s: exit status %d:\n%s", strings.Join(args, " "), exitStatus, output)
	}
	return output
}

// Reload puts the rig's config in force.
func (r *Rig) Reload() {
	r.T.Helper()
	r.SaveConfig()
	r.MustRun("reload")
}

// PrintedStatus runs `lbd status --json`, and returns what it printed.
func (r *Rig) PrintedStatus() (status admin.Status) {
	r.T.Helper()
	Check(r.T, json.Unmarshal([]byte(r.MustRun("status", "--json")), &status))
	return status
}

// Status asks the admin socket, which is cheap enough to poll.
func (r *Rig) Status() admin.Status {
	r.T.Helper()
	status, err := admin.NewClient(r.Config.StateDir).Status(r.T.Context())
	Check(r.T, err)
	return status
}

// Backend returns a backend's status, or the zero value if lbd does not list it.
func (r *Rig) Backend(name string) admin.Backend {
	r.T.Helper()
	for _, pool := range r.Status().Pools {
		if backend, ok := pool.Backend(name); ok {
			return backend
		}
	}
	return admin.Backend{}
}

// AwaitState waits until each of the named backends has the state.
func (r *Rig) AwaitState(state string, names ...string) {
	r.T.Helper()
	for _, name := range names {
		eventually.Succeeds(r.T, Patience, func() error { return r.HasState(name, state) })
	}
}

// HasState returns nil if the named backend has the state.
func (r *Rig) HasState(name, state string) error {
	r.T.Helper()
	if b := r.Backend(name); b.State != state {
		return fmt.Errorf("%s is %q (%s), want %s", name, b.State, b.Reason, state)
	}
	return nil
}

// AwaitConnections waits until lbd counts that many connections to a backend.
func (r *Rig) AwaitConnections(name string, want int) {
	r.T.Helper()
	eventually.Succeeds(r.T, Patience, func() error {
		if got := r.Backend(name).Connections; got != want {
			return fmt.Errorf("lbd counts %d connections to %s, want %d", got, name, want)
		}
		return nil
	})
}

// ExpectNoResets checks that lbd has reset no connection.
func (r *Rig) ExpectNoResets() {
	r.T.Helper()
	for reason, n := range r.Status().Resets {
		if n > 0 {
			r.T.Errorf("lbd reset %d connections: %s", n, reason)
		}
	}
}

// Get fetches a page from lbd's metrics address.
func (r *Rig) Get(path string) (string, error) {
	return Fetch(r.Node, http.MethodGet, "http://"+r.Config.Metrics+path)
}

// Fetch makes a request from a host, and fails unless the answer is 200.
func Fetch(from *lab.Host, method, url string) (string, error) {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return "", err
	}
	client := http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: from.Dial, DisableKeepAlives: true}}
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

// AwaitAPI waits until lbd is connected to the Kubernetes API.
func (r *Rig) AwaitAPI() {
	r.T.Helper()
	eventually.Succeeds(r.T, Patience, func() error {
		if k := r.Status().Kubernetes; !k.Connected {
			return errors.New(k.Error)
		}
		return nil
	})
}

// AwaitCleanExit waits until lbd exits with status 0. It gives up well before the default config's
// shutdownTimeout.
func (r *Rig) AwaitCleanExit() {
	r.T.Helper()
	select {
	case <-r.LBD.Done():
		Check(r.T, r.LBD.Wait())
	case <-time.After(Patience):
		r.T.Fatal("lbd still runs, with no request open")
	}
}
