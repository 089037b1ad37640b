package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/lbd/lbd/test/internal/pki"
)

func (s *site) configureHAProxy(px *proxy) (args []string, err error) {
	bind, err := s.haproxyBind(px.address, px.front)
	if err != nil {
		return nil, err
	}
	global := fmt.Sprint("maxconn ", px.maxClients())
	if px.reply == large {
		// As lbd's buffers and windows grow to. HAProxy's do not grow, and its defaults suit small replies.
		global += "\n  tune.bufsize 131072\n  tune.h2.initial-window-size 262144"
	}
	options := "http-reuse always"
	if px.clientPattern == uploadsSlowly {
		options += "\n  option http-no-delay" // or the kernel holds each piece for 200 ms, in wait for more
	}
	return s.haproxyCommand("haproxy.cfg", px.workers, global, options, bind,
		fmt.Sprintf("server bench %s %s", px.backend, haproxyOptions(px.back, fmt.Sprintf("ca-file %q", s.authority.CertFile))))
}

func (s *site) haproxyBind(address netip.AddrPort, p protocol) (line string, err error) {
	pair, err := s.write("haproxy.pem", slices.Concat(s.certificate.CertPEM, s.certificate.KeyPEM))
	return fmt.Sprintf("bind %s %s", address, haproxyOptions(p, fmt.Sprintf("crt %q", pair))), err
}

// haproxyOptions are those of a bind or server line. forTLS is added to them under TLS.
func haproxyOptions(p protocol, forTLS string) string {
	switch {
	case p.tls:
		return fmt.Sprintf("ssl alpn %s ciphersuites %s %s", p.id(), cipher, forTLS)
	case p.http2:
		return "proto h2"
	}
	return ""
}

func (s *site) haproxyCommand(file string, threads int, global string, lines ...string) (args []string, err error) {
	path, err := s.write(file, fmt.Appendf(nil, `global
  nbthread %d
  %s
listen bench
  mode http
  timeout connect 1m
  timeout client 10m
  timeout server 10m
  %s
`, threads, global, strings.Join(lines, "\n  ")))
	return []string{"haproxy", "-db", "-f", path}, err
}

// backendURL is as Traefik and Caddy write it.
func (px *proxy) backendURL() string {
	if px.back == h2c {
		return "h2c://" + px.backend.String()
	}
	return px.back.scheme() + "://" + px.backend.String()
}

// Traefik's API, dashboard and ACME are off unless they are configured.
func (s *site) configureTraefik(px *proxy) (args []string, err error) {
	var routerTLS string
	if px.front.tls {
		routerTLS = ", tls: {}"
	}
	path, err := s.write("routes.yaml", fmt.Appendf(nil, `http:
  routers: {bench: {rule: 'PathPrefix("/")', service: bench%s}}
  services: {bench: {loadBalancer: {serversTransport: bench, servers: [{url: %q}]}}}
  serversTransports: {bench: {rootCAs: [%q], serverName: %s, maxIdleConnsPerHost: %d}}
tls: {stores: {default: {defaultCertificate: {certFile: %q, keyFile: %q}}}}
`, routerTLS, px.backendURL(), s.authority.CertFile, pki.ServerName, minRequests, s.certificate.CertFile, s.certificate.KeyFile))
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
	var front, back string
	if px.front.tls {
		front = fmt.Sprintf("tls %q %q", s.certificate.CertFile, s.certificate.KeyFile)
	}
	if px.back.tls {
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
`, px.address.Addr(), px.front.scheme(), px.address, front, px.backendURL(), minRequests, back))
	return []string{"caddy", "run", "--config", path}, err
}

func (s *site) configureReverseProxy(px *proxy) (args []string, err error) {
	return self(reverseProxyRole, px.front.scheme(), px.address.String(), px.backendURL(),
		s.authority.CertFile, s.certificate.CertFile, s.certificate.KeyFile), nil
}

// runReverseProxy makes this program a proxy on httputil.ReverseProxy.
func runReverseProxy(scheme, address, backend, caFile, certFile, keyFile string) error {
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
	protocols.SetHTTP1(target.Scheme != "h2c")
	protocols.SetHTTP2(target.Scheme == "https")
	if target.Scheme == "h2c" {
		protocols.SetUnencryptedHTTP2(true)
		target.Scheme = "http"
	}
	handler := httputil.NewSingleHostReverseProxy(target)
	handler.Transport = &http.Transport{
		Protocols: &protocols, DisableCompression: true, MaxIdleConnsPerHost: minRequests, TLSClientConfig: &tls.Config{RootCAs: roots},
	}
	server := &http.Server{Addr: address, Handler: handler, Protocols: &http.Protocols{}}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	if scheme == "https" {
		return server.ListenAndServeTLS(certFile, keyFile)
	}
	return server.ListenAndServe()
}
