//go:build vm

package vm

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"

	"github.com/lbd/lbd/test/internal/rig"
)

// site is what Vagrant would make. Each machine has eth0, on which a
// workstation reaches it by ssh, and eth1 on the lab's network.
type site struct {
	lab             *lab.Lab
	management, lan *lab.Segment
	workstation     *lab.Host
	dir             string
	// shared is every machine's /vagrant.
	shared string
}

func newSite(t *testing.T) *site {
	t.Helper()
	s := &site{dir: labtest.Dir(t), lab: labtest.New(t)}
	s.management, s.lan = s.lab.Segment("management"), s.lab.Segment("lan")
	s.workstation = s.lab.Host("workstation")
	s.management.Join(s.workstation, "eth0", managementAddress(1)+"/24")

	s.shared = filepath.Join(s.dir, "shared")
	rig.Check(t, os.CopyFS(s.shared, os.DirFS(filepath.Join(*inputs, "shared"))))
	local(t, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", filepath.Join(s.shared, "id"))
	s.configureSSH(t, fmt.Sprintf(sshDefaults, s.dir))
	return s
}

func managementAddress(number int) string { return fmt.Sprint("192.168.121.", number) }

// The default key exchange takes seconds under emulation.
const sshDefaults = `User root
IdentityFile %[1]s/shared/id
IdentitiesOnly yes
BatchMode yes
StrictHostKeyChecking accept-new
UserKnownHostsFile %[1]s/known_hosts
KexAlgorithms curve25519-sha256
ControlPath %[1]s/%%n.login
LogLevel ERROR
`

func (s *site) sshConfig() string { return filepath.Join(s.dir, "ssh_config") }

func (s *site) configureSSH(t *testing.T, lines string) {
	t.Helper()
	file, err := os.OpenFile(s.sshConfig(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	rig.Check(t, err)
	defer file.Close()
	_, err = file.WriteString(lines)
	rig.Check(t, err)
}

// try runs a program on the workstation, and returns all that it printed.
func (s *site) try(input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "SSH_CONFIG="+s.sshConfig())
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &output, &output
	cmd.WaitDelay = time.Minute
	process, err := s.workstation.Start(cmd)
	if err == nil {
		err = process.Wait()
	}
	return strings.TrimSpace(output.String()), err
}

// machine is a Debian system that takes commands.
type machine struct {
	site *site
	name string
	// process is the one that the machine ends with, and console is its output.
	process *lab.Process
	console string
	// login is the connection that all commands share.
	login *lab.Process
}

// start runs cmd, which is to be the machine with that last byte in its addresses.
func (s *site) start(t *testing.T, name string, number int, host *lab.Host, cmd *exec.Cmd) *machine {
	t.Helper()
	m := &machine{site: s, name: name, console: filepath.Join(s.dir, name+".console")}
	s.configureSSH(t, fmt.Sprintf("Host %s\nHostName %s\n", name, managementAddress(number)))
	console, err := os.Create(m.console)
	rig.Check(t, err)
	defer console.Close()
	cmd.Stdout, cmd.Stderr = console, console
	m.process, err = host.Start(cmd)
	rig.Check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			output, _ := os.ReadFile(m.console)
			t.Logf("the console of %s:\n%s", name, output)
		}
	})
	return m
}

func ended(p *lab.Process) bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

// logIn waits until the machine takes commands.
func (m *machine) logIn(t *testing.T) {
	t.Helper()
	eventually.Succeeds(t, patience, func() (err error) {
		if ended(m.process) {
			t.Fatalf("%s ended: %v", m.name, m.process.Wait())
		}
		if m.login == nil || ended(m.login) {
			m.login, err = m.site.workstation.Start(exec.Command("ssh", "-F", m.site.sshConfig(), "-MN", m.name))
			rig.Check(t, err)
		}
		if _, err = os.Stat(filepath.Join(m.site.dir, m.name+".login")); err != nil {
			return fmt.Errorf("%s takes no login: %w", m.name, err)
		}
		return nil
	})
}

func (m *machine) try(script string) (string, error) {
	output, err := m.site.try("", "ssh", "-F", m.site.sshConfig(), m.name, "set -e; "+script)
	if err != nil {
		return output, fmt.Errorf("%s: %s: %w\n%s", m.name, script, err, output)
	}
	return output, nil
}

func (m *machine) run(t *testing.T, script string) string {
	t.Helper()
	output, err := m.try(script)
	rig.Check(t, err)
	return output
}

func (m *machine) expect(t *testing.T, script, want string) {
	t.Helper()
	if got := m.run(t, script); got != want {
		t.Errorf("%s: %s printed\n%s\nwant\n%s", m.name, script, got, want)
	}
}

func (m *machine) write(t *testing.T, path, content string) {
	t.Helper()
	if output, err := m.site.try(content, "ssh", "-F", m.site.sshConfig(), m.name, "cat >"+path); err != nil {
		t.Fatalf("write %s on %s: %v\n%s", path, m.name, err, output)
	}
}

// provision runs a script of the Vagrantfile's as Vagrant does: uploaded, and as root.
func (m *machine) provision(t *testing.T, role string) {
	t.Helper()
	script, err := os.ReadFile("../../vagrant/provision/" + role + ".sh")
	rig.Check(t, err)
	output, err := m.site.try(string(script), "ssh", "-F", m.site.sshConfig(), m.name,
		"cat >/tmp/provision && chmod +x /tmp/provision && /tmp/provision")
	if err != nil {
		t.Fatalf("%s.sh on %s: %v\n%s", role, m.name, err, output)
	}
}
