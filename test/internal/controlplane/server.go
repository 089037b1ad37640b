package controlplane

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"github.com/lbd/lbd/internal/lab"
)

// GracefulFlags make a server serve on for 10 s after SIGTERM, then turn
// requests away with 429 and end its watches over 5 s. kubeadm sets none of
// them: the listener closes at once, and an open watch holds the process for 60 s.
func GracefulFlags() []string {
	return []string{
		"--shutdown-delay-duration=10s",
		"--shutdown-send-retry-after",
		"--shutdown-watch-termination-grace-period=5s",
	}
}

// Server is a kube-apiserver, which may be started any number of times. Its
// methods are safe for concurrent use, but need a first Start.
type Server struct {
	// Name is the host's name, and so the server's hostname.
	Name string
	Host *lab.Host
	// Address is its IP address with [Port].
	Address string
	// Flags follow the plane's own, so they win. Each Start reads them.
	Flags []string
	// LogFile holds the output of all its runs.
	LogFile string

	plane    *Plane
	ownFlags []string
	process  atomic.Pointer[lab.Process]
}

// AddServer prepares a server on a host that has the address ip. Without flags
// it has kubeadm's defaults.
func (p *Plane) AddServer(host *lab.Host, ip string, flags ...string) (*Server, error) {
	name := host.String()
	certificate, err := p.CA.IssueServing(name, ip)
	if err != nil {
		return nil, err
	}
	s := &Server{
		Name:    name,
		Host:    host,
		Address: net.JoinHostPort(ip, Port),
		Flags:   slices.Clone(flags),
		LogFile: filepath.Join(p.dir, name+".log"),
		plane:   p,
		ownFlags: []string{
			"--advertise-address=" + ip,
			"--tls-cert-file=" + certificate.CertFile,
			"--tls-private-key-file=" + certificate.KeyFile,
		},
	}
	p.Servers = append(p.Servers, s)
	return s, nil
}

// Start starts a process, and does not wait for it to be ready.
func (s *Server) Start() error {
	output, err := os.OpenFile(s.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.Command(s.plane.program, slices.Concat(s.plane.flags, s.ownFlags, s.Flags)...)
	// This saves a fifth of the CPU that a start takes, for some 80 MiB.
	cmd.Env = append(os.Environ(), "GOGC=400")
	cmd.Stdout, cmd.Stderr = output, output
	process, err := s.Host.StartNamed(cmd)
	if err != nil {
		return err
	}
	s.process.Store(process)
	return nil
}

// Process returns the latest process, to wait for it.
func (s *Server) Process() *lab.Process { return s.process.Load() }

// Freeze sends SIGSTOP.
func (s *Server) Freeze() error { return s.signal(syscall.SIGSTOP) }

// Thaw sends SIGCONT.
func (s *Server) Thaw() error { return s.signal(syscall.SIGCONT) }

func (s *Server) signal(signal syscall.Signal) error {
	if err := s.Process().Signal(signal); err != nil {
		return fmt.Errorf("signal %s: %w", s.Name, err)
	}
	return nil
}

// Kill sends SIGKILL to any process, and waits for its end.
func (s *Server) Kill() {
	if process := s.Process(); process != nil {
		_ = process.Stop(syscall.SIGKILL) // "signal: killed" is the aim.
	}
}

// Stop sends SIGTERM and waits. Like a kubelet, it sends SIGKILL after a grace
// period. It returns nil only if the server ended by itself, with status 0.
func (s *Server) Stop(grace time.Duration) error {
	process := s.Process()
	timer := time.AfterFunc(grace, func() { _ = process.Kill() })
	defer timer.Stop()
	if err := process.Stop(syscall.SIGTERM); err != nil {
		return fmt.Errorf("%s did not stop gracefully: %w", s.Name, err)
	}
	return nil
}

// AdminConfig reaches this server alone, from its own host, with [AdminToken].
func (s *Server) AdminConfig() *rest.Config {
	return s.plane.Config(s.Host, s.Address, Credentials{Token: AdminToken})
}

// AwaitReady waits until the server's own /readyz passes. It fails at once if
// the process ends.
func (s *Server) AwaitReady(ctx context.Context) error {
	client, err := rest.HTTPClientFor(s.AdminConfig())
	if err != nil {
		return err
	}
	process := s.Process()
	for {
		err := s.probe(ctx, client)
		if err == nil {
			return nil
		}
		select {
		case <-process.Done():
			return fmt.Errorf("%s ended with %s before it was ready; see %s", s.Name, describeExit(process), s.LogFile)
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w", s.Name, err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func describeExit(process *lab.Process) string {
	if err := process.Wait(); err != nil {
		return err.Error()
	}
	return "exit status 0"
}

func (s *Server) probe(ctx context.Context, client *http.Client) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+s.Address+"/readyz", nil)
	if err != nil {
		return err
	}
	request.Close = true // An idle connection would count as a client's.
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("/readyz answers %s:\n%s", response.Status, body)
	}
	return err
}
