package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
)

// subject is a proxy under test, named by its row of the report.
type subject string

const (
	lbd          subject = "lbd"
	haproxy      subject = "HAProxy"
	reverseProxy subject = "`httputil.ReverseProxy`"
)

var subjects = []subject{lbd, haproxy, reverseProxy}

// proxy is a running subject. Each has one thread for its work, and speaks
// cleartext HTTP/2 on both sides.
type proxy struct {
	server
	subject subject
	// metrics is lbd's alone, and sent is how many requests it should show.
	metrics netip.AddrPort
	sent    int
}

func (s *site) startProxy(sub subject, backend netip.AddrPort) (px *proxy, err error) {
	px = &proxy{subject: sub}
	if px.address, err = freeAddress(); err != nil {
		return nil, err
	}
	env := append(os.Environ(), "GOMAXPROCS=1")
	var args []string
	switch sub {
	case lbd:
		args, err = s.configureLBD(px, backend)
	case haproxy:
		args, err = s.configureHAProxy(px, backend)
	case reverseProxy:
		args = []string{fmt.Sprintf("/proc/%d/exe", os.Getpid()), px.address.String(), backend.String()}
		env = append(env, reverseProxyVariable+"=1")
	}
	if err != nil {
		return nil, err
	}
	cmd := s.proxyCPU.Command(args...)
	cmd.Env = env
	px.Process, err = s.start(cmd, px.ready)
	return px, err
}

func (px *proxy) ready() error {
	if px.subject != lbd {
		return accepts(px.address)
	}
	_, err := px.page("/readyz")
	return err
}

func (s *site) configureHAProxy(px *proxy, backend netip.AddrPort) (args []string, err error) {
	path, err := s.write("haproxy.cfg", fmt.Appendf(nil, `global
  nbthread 1
  maxconn 400
listen bench
  mode http
  timeout connect 1m
  timeout client 10m
  timeout server 10m
  http-reuse always
  bind %s proto h2
  server nghttpd %s proto h2
`, px.address, backend))
	return []string{"haproxy", "-db", "-f", path}, err
}

// reverseProxyVariable makes this program the third proxy. Its arguments are
// then its own address and the backend's.
const reverseProxyVariable = "LBD_BENCH_REVERSE_PROXY"

func becomeReverseProxyIfAsked() {
	if os.Getenv(reverseProxyVariable) == "" {
		return
	}
	var h2 http.Protocols
	h2.SetUnencryptedHTTP2(true)
	handler := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: os.Args[2]})
	handler.Transport = &http.Transport{Protocols: &h2, DisableCompression: true}
	log.Fatal((&http.Server{Addr: os.Args[1], Handler: handler, Protocols: &h2}).ListenAndServe())
}
