package main

import (
	"fmt"
	"log"
	"net/netip"
	"os"
	"strings"
)

// subject is a proxy under test, named by its column of the report.
type subject string

const (
	lbd          subject = "lbd"
	oldLBD       subject = "lbd before"
	haproxy      subject = "HAProxy"
	nginx        subject = "nginx"
	traefik      subject = "Traefik"
	caddy        subject = "Caddy"
	reverseProxy subject = "`ReverseProxy`"
	// direct is no proxy: the floor of a latency.
	direct subject = "No proxy"
)

// slow reports whether the proxy is built on net/http.
func (sub subject) slow() bool { return sub == traefik || sub == caddy || sub == reverseProxy }

// withTwoWorkers is the same proxy with two threads for its workload, where the others have one.
func (sub subject) withTwoWorkers() subject { return sub + twoWorkers }

const twoWorkers = ", two workers"

// proxy is a running subject.
type proxy struct {
	server
	subject subject
	// program is the subject without its number of workers.
	program subject
	workers int
	workload
	backend netip.AddrPort
	// metrics is lbd's alone, and sent is how many requests it should show.
	metrics netip.AddrPort
	sent    int
}

func (s *site) startProxy(sub subject, w workload, backend netip.AddrPort) (px *proxy, err error) {
	px = &proxy{subject: sub, program: sub, workers: 1, workload: w, backend: backend}
	if program, found := strings.CutSuffix(string(sub), twoWorkers); found {
		px.program, px.workers = subject(program), 2
	}
	if px.address, err = s.freeAddress(); err != nil {
		return nil, err
	}
	configure := map[subject]func(*proxy) ([]string, error){
		lbd: s.configureLBD, oldLBD: s.configureLBD, haproxy: s.configureHAProxy, nginx: s.configureNginx,
		traefik: s.configureTraefik, caddy: s.configureCaddy, reverseProxy: s.configureReverseProxy,
	}
	args, err := configure[px.program](px)
	if err != nil {
		return nil, err
	}
	cmd := s.proxyCPU.Command(args...)
	// Caddy keeps files where the XDG variables say.
	cmd.Env = append(os.Environ(), fmt.Sprint("GOMAXPROCS=", px.workers), "XDG_DATA_HOME="+s.dir, "XDG_CONFIG_HOME="+s.dir)
	if px.Process, err = s.start(cmd, func() error { return s.ready(px) }); err != nil {
		return nil, err
	}
	if px.program == lbd && (px.workers == 2 || w.metric != cpuTimeByWorkers) {
		log.Printf("lbd has pid %d", px.Pid)
		if s.perf != "" {
			err = s.startPerf(px.Pid)
		}
	}
	return px, err
}

func (s *site) ready(px *proxy) error {
	if px.metrics.IsValid() {
		_, err := px.page("/readyz")
		return err
	}
	// Traefik listens before it has routes.
	_, err := s.send(workload{wire: px.wire, load: single, reply: small}, 1, px.address)
	return err
}
