package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/internal/descriptor"
	"github.com/lbd/lbd/pkg/l7/internal/h1"
	"github.com/lbd/lbd/pkg/l7/internal/h2"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// dialTimeout covers TCP, TLS and the backend's first SETTINGS.
const dialTimeout = 5 * time.Second

// deadAfter is how long the host of an HTTP/2 backend may acknowledge nothing, be it data or
// keep-alives. That finds a dead one while gRPC's rules allow no PING. HTTP/1.1 has no such limit,
// because Linux also applies it to a full window, which is how HTTP/1.1 slows an upload.
const deadAfter = 20 * time.Second

var keepAlives = net.KeepAliveConfig{Enable: true, Idle: deadAfter / 2, Interval: deadAfter / 10}

// Protocol is an HTTP version by its name in ALPN.
type Protocol string

// The protocols.
const (
	HTTP1 Protocol = "http/1.1"
	HTTP2 Protocol = http2.NextProtoTLS
)

var errNoHTTP2 = errors.New("the backend did not agree to HTTP/2; set the pool's protocol to auto or http1")

// Spec says how to reach a backend.
type Spec struct {
	Address netip.AddrPort
	// TLS is nil for cleartext.
	TLS *tls.Config
	// Protocols is in order of preference. Cleartext takes the first.
	Protocols []Protocol
}

// MayMultiplex reports whether HTTP/2 is preferred.
func (s Spec) MayMultiplex() bool { return s.Protocols[0] == HTTP2 }

// connect is the life of one connection.
func (k *Link) connect() {
	s, protocol, err := k.spec.dial(k.ctx)
	if protocol == HTTP2 {
		_ = s.Raw.(*net.TCPConn).SetKeepAliveConfig(keepAlives) // It fails only once the socket has closed.
		s.BoundStalls(deadAfter)
	}
	var conn stream.Upstream
	k.loop.Do(func() {
		switch {
		case err != nil:
			k.dialFailed(err)
			return
		case protocol == HTTP1:
			conn = h1.NewClient(k.loop, s, k)
		case k.spec.TLS == nil:
			conn = h2.NewClient(k.loop, s, k, "http")
		default:
			conn = h2.NewClient(k.loop, s, k, "https")
		}
		k.conns[conn], k.multiplexed = greeting, protocol == HTTP2
	})
	if conn == nil {
		return
	}
	defer context.AfterFunc(k.ctx, func() { k.loop.Do(func() { conn.Close(context.Cause(k.ctx)) }) })()
	conn.Serve()
}

// dial leaves its deadline on the connection.
func (s Spec) dial(ctx context.Context) (*socket.Conn, Protocol, error) {
	dialer := net.Dialer{Deadline: time.Now().Add(dialTimeout), Control: descriptor.AdmitBackend}
	raw, err := dialer.DialContext(ctx, "tcp", s.Address.String())
	if err != nil {
		return nil, "", err
	}
	_ = raw.SetDeadline(dialer.Deadline)
	conn := socket.New(raw)
	if s.TLS == nil {
		return conn, s.Protocols[0], nil
	}

	secure := tls.Client(conn.ForTLS(), s.tlsConfig())
	conn.Conn = secure
	err = secure.HandshakeContext(ctx)
	protocol := HTTP1
	if secure.ConnectionState().NegotiatedProtocol == string(HTTP2) {
		protocol = HTTP2
	}
	if err == nil && !slices.Contains(s.Protocols, protocol) {
		err = errNoHTTP2
	}
	if err != nil {
		conn.Sever()
		return nil, "", err
	}
	return conn, protocol, nil
}

func (s Spec) tlsConfig() *tls.Config {
	config := s.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName = s.Address.Addr().String()
	}
	config.NextProtos = nil
	for _, protocol := range s.Protocols {
		config.NextProtos = append(config.NextProtos, string(protocol))
	}
	return config
}
