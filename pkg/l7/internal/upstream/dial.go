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
