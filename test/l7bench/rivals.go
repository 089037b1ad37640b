package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/lbd/lbd/test/internal/controlplane"
)

func (s *site) configureHAProxy(px *proxy) (args []string, err error) {
	var front, back string
	switch px.wire {
	case cleartext:
		front, back = "proto h2", "proto h2"
	case secure, terminated:
		pair, err := s.write("haproxy.pem", slices.Concat(s.certificate.CertPEM, s.certificate.KeyPEM))
		if err != nil {
			return nil, err
		}
		both := "ssl alpn h2 ciphersuites " + cipher
		front, back = fmt.Sprintf("%s crt %q", both, pair), fmt.Sprintf("%s ca-file %q", both, s.authority.CertFile)
		if px.wire == terminated {
			back = "proto h2"
		}
	case http1:
	}
	var tuning string
	if px.reply == large {
		// As lbd's buffers and windows grow to. HAProxy's do not grow, and its defaults suit small replies.
		tuning = "tune.bufsize 131072\n  tune.h2.initial-window-size 262144"
	}
	return s.haproxyCommand("haproxy.cfg", tuning, "http-reuse always",
		fmt.Sprintf("bind %s %s", px.address, front), fmt.Sprintf("server bench %s %s", px.backend, back))
}

func (s *site) haproxyCommand(file, tuning string, lines ...string) (args []string, err error) {
	path, err := s.write(file, fmt.Appendf(nil, `global
  nbthread 1
  maxconn 1200
  %s
listen bench
  mode http
  timeout connect 1m
  timeout client 10m
  timeout server 10m
  %s
`, tuning, strings.Join(lines, "\n  ")))
	return []string{"haproxy", "-db", "-f", path}, err
}

// backendURL is as Traefik and Caddy write it.
func (px *proxy) backendURL() string {
	return map[wire]string{cleartext: "h2c", secure: "https", http1: "http"}[px.wire] + "://" + px.backend.String()
}

// Traefik's API, dashboard and ACME are off unless they are configured.
func (s *site) configureTraefik(px *proxy) (args []string, err error) {
	var routerTLS string
	if px.wire == secure {
		routerTLS = ", tls: {}"
	}
	path, err := s.write("routes.yaml", fmt.Appendf(nil, `http:
  routers: {bench: {rule: 'PathPrefix("/")', service: bench%s}}
  services: {bench: {loadBalancer: {serversTransport: bench, servers: [{url: %q}]}}}
  serversTransports: {bench: {rootCAs: [%q], serverName: %s, maxIdleConnsPerHost: %d}}
tls: {stores: {default: {defaultCertificate: {certFile: %q, keyFile: %q}}}}
`, routerTLS, px.backendURL(), s.authority.CertFile, controlplane.ServerName, minRequests, s.certificate.CertFile, s.certificate.KeyFile))
	if err != nil {
		return nil, err
	}
	// A file of its own keeps Traefik from reading the machine's.
	static, err := s.write("traefik.yaml", fmt.Appendf(nil, `global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints: {bench: {address: %q}}
providers: {file: {filename: %q, watch: false}}
`, px.address, path))
	return []string{"traefik", "--configFile", static}, err
}

func (s *site) configureCaddy(px *proxy) (args []string, err error) {
	scheme, front, back := "http", "", ""
	if px.wire == secure {
		scheme, front = "https", fmt.Sprintf("tls %q %q", s.certificate.CertFile, s.certificate.KeyFile)
		back = fmt.Sprintf("tls_trust_pool file %q", s.authority.CertFile)
	}
	path, err := s.write("Caddyfile", fmt.Appendf(nil, `{
	admin off
	auto_https off
	ocsp_stapling off
	persist_config off
	skip_install_trust
	default_bind %s
	servers {
		protocols h1 h2 h2c
	}
}
%s://%s {
	%s
	reverse_proxy %s {
		transport http {
			compression off
			keepalive_idle_conns_per_host %d
			%s
		}
	}
}
`, px.address.Addr(), scheme, px.address, front, px.backendURL(), minRequests, back))
	return []string{"caddy", "run", "--config", path}, err
}

func (s *site) configureReverseProxy(px *proxy) (args []string, err error) {
	return self(reverseProxyRole, px.address.String(), px.backendURL(), s.authority.CertFile, s.certificate.CertFile, s.certificate.KeyFile), nil
}

// runReverseProxy makes this program a proxy on httputil.ReverseProxy.
func runReverseProxy(address, backend, caFile, certFile, keyFile string) error {
	target, err := url.Parse(backend)
	if err != nil {
		return err
	}
	authority, err := os.ReadFile(caFile)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)

	var protocols http.Protocols
	protocols.SetHTTP1(target.Scheme == "http")
	protocols.SetHTTP2(target.Scheme == "https")
	if target.Scheme == "h2c" {
		protocols.SetUnencryptedHTTP2(true)
		target.Scheme = "http"
	}
	handler := httputil.NewSingleHostReverseProxy(target)
	handler.Transport = &http.Transport{
		Protocols: &protocols, DisableCompression: true, MaxIdleConnsPerHost: minRequests, TLSClientConfig: &tls.Config{RootCAs: roots},
	}
	server := &http.Server{Addr: address, Handler: handler, Protocols: &protocols}
	if target.Scheme == "https" {
		return server.ListenAndServeTLS(certFile, keyFile)
	}
	return server.ListenAndServe()
}
