package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/lbd/lbd/test/internal/gauge"
	"github.com/lbd/lbd/test/internal/objects"
)

// balancer is a running lbd.
type balancer struct {
	*program
	address string
	client  *http.Client
	// tookToServe is the time from its start until it was ready and had served a request.
	tookToServe time.Duration
}

// setup says how to run an lbd.
type setup struct {
	layout layout
	// oneRoute gives it only the last app, in its file, and no cluster.
	oneRoute bool
	// oneCPU is for timing requests.
	oneCPU bool
}

func (s *site) configure(u setup, dir, address, metrics string) string {
	head := fmt.Sprintf("version: 1\nnode: {hook: userspace, stateDir: %q, metrics: %q}\n", dir, metrics)
	if !u.oneRoute {
		return head + fmt.Sprintf("kubernetes: {kubeconfig: %q}\nservices: [{name: bench, listen: %q, l7: {ingress: {class: %s}}}]\n",
			s.kubeconfig, address, objects.Class)
	}
	// An Ingress's route retries after a reset, so this one does too.
	path := u.layout.path(s.lastApp(), "")
	return head + fmt.Sprintf(`services: [{name: bench, listen: %q, l7: {routes: [{host: %s, pathPrefix: %s, pool: app, retry: {codes: []}}]}}]
pools: [{name: app, protocol: h2, backends: [{address: %q}]}]
`, address, path.Host, path.Path, podAddress(s.lastApp().ip()))
}

// startLBD starts one with nothing stored, and returns once it serves the last app.
func (s *site) startLBD(ctx context.Context, u setup) (*balancer, error) {
	port := 80
	if u.oneRoute {
		port++
	}
	b := &balancer{
		address: net.JoinHostPort(nodeIP, strconv.Itoa(port)),
		client:  &http.Client{Transport: &http.Transport{DialContext: s.node.Dial}, Timeout: patience},
	}
	metrics := net.JoinHostPort("127.0.0.1", strconv.Itoa(9100+port))
	dir, err := os.MkdirTemp(s.dir, "")
	if err != nil {
		return nil, err
	}
	file := filepath.Join(dir, "lbd.yaml")
	if err := os.WriteFile(file, []byte(s.configure(u, dir, b.address, metrics)), 0o600); err != nil {
		return nil, err
	}
	cmd := gauge.CPUs(nil).Command(s.lbd, "run", "-c", file)
	if u.oneCPU {
		cmd = s.proxyCPU.Command(cmd.Args...)
		cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	}
	began := time.Now()
	if b.program, err = s.start(cmd); err != nil {
		return nil, err
	}
	err = b.await(ctx, 10*time.Millisecond, func() error {
		if _, err := b.get(ctx, metrics, target{metrics, "/readyz"}); err != nil {
			return err
		}
		return b.serves(ctx, u.layout.target(s.lastApp()), false)
	})
	b.tookToServe = time.Since(began)
	return b, err
}

func (b *balancer) stop() {
	b.client.CloseIdleConnections()
	_ = b.Stop(os.Kill) // it reports the signal
}

// get fails unless the answer is 200.
func (b *balancer) get(ctx context.Context, address string, t target) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+t.path, nil)
	if err != nil {
		return "", err
	}
	request.Host = t.host
	response, err := b.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s%s answers %s: %s", t.host, t.path, response.Status, body)
	}
	return string(body), err
}

// serves checks that a request is answered by the marker, or else by a pod.
func (b *balancer) serves(ctx context.Context, t target, marked bool) error {
	body, err := b.get(ctx, b.address, t)
	if err == nil && (body == marker) != marked {
		err = fmt.Errorf("%s%s goes to the marker: %v, want %v", t.host, t.path, !marked, marked)
	}
	return err
}

// timeRequests sends that many requests, and returns lbd's CPU time per request.
func (s *site) timeRequests(b *balancer, t target, requests int) (time.Duration, error) {
	used, err := gauge.CPUDuring(b.Pid, func() error {
		args := append(load.Command(requests, "http://"+b.address+t.path), "--header", ":authority: "+t.host)
		h2load, err := s.start(s.otherCPUs.Command(args...))
		if err != nil {
			return err
		}
		if err := h2load.Wait(); err != nil {
			return fmt.Errorf("h2load: %w:\n%s", err, &h2load.output)
		}
		return gauge.CheckLoad(h2load.output.String(), requests)
	})
	return used / time.Duration(requests), err
}
