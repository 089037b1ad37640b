// Package probe sends TCP, HTTP, gRPC and UDP health probes to backends, and reports each result as a [pool.Probe].
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"unicode"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
	"github.com/lbd/lbd/internal/preface"
	"github.com/lbd/lbd/internal/smallfile"
)

const userAgent = "lbd-probe"

// Report receives a probe's reports. It may be called from any goroutine.
type Report func(pool.Probe)

// Prober probes the backends of one pool. It is safe for concurrent use.
type Prober struct {
	health model.Health
	source Source
	host   string                  // the host name that the backend was resolved from, if any
	token  *atomic.Pointer[string] // the last token that could be read
	// request caches the latest HTTP request. A copy of the Prober whose requests differ needs its own.
	request *atomic.Pointer[httpRequest]
}

// verdict is the result of a probe, with the reason for a failure.
type verdict struct {
	outcome pool.Outcome
	detail  string
}

// New returns a prober for a pool's health settings.
func New(health model.Health) *Prober {
	return &Prober{health: health, token: new(atomic.Pointer[string]), request: new(atomic.Pointer[httpRequest])}
}

// WithTLS returns a copy of p that uses other TLS settings.
func (p *Prober) WithTLS(settings *tls.Config) *Prober {
	next := *p
	next.health.TLS, next.request = settings, new(atomic.Pointer[httpRequest])
	return &next
}

// From returns a copy of p that sends its probes from source.
func (p *Prober) From(source Source) *Prober {
	next := *p
	next.source = source
	return &next
}

// WithHost returns a copy of p for backends whose addresses were resolved from a host name. Its probes use that name,
// in place of the IP address, as the default TLS server name and Host header. host is empty for a backend that was
// configured by its address.
func (p *Prober) WithHost(host string) *Prober {
	next := *p
	next.host, next.request = host, new(atomic.Pointer[httpRequest])
	return &next
}

// Probe makes one probe on a new connection, and calls report up to twice. The first call, with the outcome
// [pool.Pending], comes as soon as anything arrives from the backend. The second has the verdict, and comes before
// Probe returns. No verdict is reported if ctx ends, or if the probe failed and its source address is no longer on
// this node.
func (p *Prober) Probe(ctx context.Context, backend netip.AddrPort, report Report) {
	p.newAttempt(ctx, backend, report).run()
}

// Target returns where a backend's probes go.
func Target(health model.Health, backend netip.AddrPort) netip.AddrPort {
	if health.Port == 0 {
		return backend
	}
	return netip.AddrPortFrom(backend.Addr(), health.Port)
}

// plain reports whether a probe needs only system calls that never wait: it is a TCP handshake, and at most one HTTP request.
func (p *Prober) plain() bool {
	h := &p.health
	return h.Type != model.ProbeGRPC && h.TLS == nil && h.TokenFile == "" && !preface.Version(h.ProxyProtocol).Sends()
}

// WriteProxyHeader begins a new connection from lbd itself with a PROXY header, if the pool's backends expect one.
func WriteProxyHeader(conn net.Conn, health model.Health) (err error) {
	if header := preface.Version(health.ProxyProtocol).OwnHeader(conn); header != nil {
		_, err = conn.Write(header)
	}
	return err
}

// isShortage reports whether a dial failed because this node ran out of descriptors, memory or ports.
// EADDRNOTAVAIL counts only for IPv4, since under IPv6 it can also mean that the node has no usable address.
func isShortage(err error, target netip.AddrPort) bool {
	return descriptor.Spent(err) || errors.Is(err, errNoPort) || errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM) ||
		errors.Is(err, syscall.EADDRNOTAVAIL) && target.Addr().Is4()
}

// secure runs the TLS handshake, if the pool has TLS.
func (p *Prober) secure(ctx context.Context, conn net.Conn, target netip.AddrPort, protocol string) (net.Conn, error) {
	if p.health.TLS == nil {
		return conn, nil
	}
	settings := p.health.TLS.Clone()
	settings.NextProtos = []string{protocol}
	settings.ServerName = p.serverName(target)
	client := tls.Client(conn, settings)
	return client, client.HandshakeContext(ctx)
}

// serverName returns the TLS server name for a backend: the configured one, else the backend's host name, else its IP
// address.
func (p *Prober) serverName(target netip.AddrPort) string {
	if p.health.TLS != nil && p.health.TLS.ServerName != "" {
		return p.health.TLS.ServerName
	}
	return cmp.Or(p.host, target.Addr().String())
}

// authority returns the host and port for a request's Host or :authority header.
func (p *Prober) authority(target netip.AddrPort) string {
	return cmp.Or(p.health.Host, net.JoinHostPort(p.serverName(target), fmt.Sprint(target.Port())))
}

// authorization returns the value of the Authorization header, or "". If the token file is missing or empty during a
// rotation, it uses the last token that it read. Otherwise the probes of every backend would fail at once.
func (p *Prober) authorization() string {
	if p.health.TokenFile == "" {
		return ""
	}
	if token, err := smallfile.ReadToken(p.health.TokenFile); err == nil {
		p.token.Store(&token)
	}
	if token := p.token.Load(); token != nil {
		return "Bearer " + *token
	}
	return ""
}

// classify returns the verdict for a probe that ended with an error, and not with a health response.
func (p *Prober) classify(err error, answered, timedOut bool) verdict {
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return verdict{pool.Refused, "connection refused"}
	case answered && timedOut:
		return verdict{pool.Broken, fmt.Sprintf("probe timed out after %v", p.health.Timeout)}
	case answered:
		return verdict{pool.Broken, describe(err)}
	case timedOut:
		return verdict{pool.Silent, fmt.Sprintf("no answer in %v", p.health.Timeout)}
	default:
		return verdict{pool.Silent, describe(err)}
	}
}

// describe returns an error's text without the probe's local port, so that the same fault always reads the
// same.
func describe(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return "connection closed without a response"
	}
	return printable(err.Error())
}

// printable shortens text that may come from a backend, and replaces its control characters.
func printable(text string) string {
	const longest = 200
	runes := []rune(text)
	if len(runes) > longest {
		runes = append(runes[:longest], '…')
	}
	for i, r := range runes {
		if !unicode.IsPrint(r) {
			runes[i] = '?'
		}
	}
	return string(runes)
}
