package l7

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/h1"
	"github.com/lbd/lbd/pkg/l7/internal/h2"
	"github.com/lbd/lbd/pkg/l7/internal/identity"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// prefaceLine is the part of HTTP/2's preface that no HTTP/1.1 request begins with.
const prefaceLine = "PRI * HTTP/2.0"

// Serve handles a client's connection as the named service, and returns once it
// has closed it. It does so at once if there is no such service.
func (p *Proxy) Serve(name string, conn net.Conn) {
	turn, open := p.door.enter()
	defer p.door.leave()
	defer conn.Close()
	w := p.workers[turn%uint64(len(p.workers))]
	var c *client
	var greeted *service
	w.Do(func() {
		if s := w.plan.services[name]; s != nil && open && !w.closed {
			c, greeted = newClient(w, s, conn), s
		}
	})
	if c == nil {
		return
	}
	defer w.Do(c.leave)

	s := socket.New(conn)
	multiplexed, err := c.greet(p.ctx, s, greeted)
	if err != nil {
		if isCertificateError(err) {
			w.Do(func() { p.journal.refused(c, err) })
		} else {
			p.journal.greetingFailed(name, conn.RemoteAddr(), err)
		}
		return
	}
	var codec stream.Downstream
	w.Do(func() {
		limits := stream.Limits{HeaderBytes: c.service.Limits.HeaderBytes, Streams: c.service.Limits.Streams, Account: c.account}
		if multiplexed {
			codec = h2.NewServer(w.Loop, s, c, limits)
		} else {
			codec = h1.NewServer(w.Loop, s, c, limits, p.journal.netHTTP)
		}
		c.speak(codec)
	})
	codec.Serve()
}

// greet shakes hands if there is TLS, and reports whether the client speaks HTTP/2. It runs without the lock.
func (c *client) greet(ctx context.Context, s *socket.Conn, as *service) (multiplexed bool, err error) {
	deadline := time.Now().Add(stream.GreetingTimeout)
	_ = s.SetDeadline(deadline)
	defer func() { _ = s.SetDeadline(time.Time{}) }()
	if as.handshake == nil {
		return sniff(s)
	}

	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	handshakes := c.worker.handshakes
	secure, err := handshakes.Accept(ctx, s, as.handshake, c.account.NewMeter(handshakeCost).Count)
	if err != nil {
		return false, err
	}
	state := secure.ConnectionState()
	if c.caller = identity.New(state.PeerCertificates); as.identifies && len(state.PeerCertificates) > 0 {
		// Here, where it holds up no open connection.
		err = handshakes.Run(ctx, func() { c.caller.Judge(as.clientCAs(), time.Now()) })
	}
	return state.NegotiatedProtocol == http2.NextProtoTLS, err
}

// isCertificateError tells a refused client certificate from the failed handshakes that any port sees.
func isCertificateError(err error) bool {
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	return unverified || strings.Contains(err.Error(), "client didn't provide a certificate") // crypto/tls has no type for that
}

// sniff reads no more than it takes to tell the protocols apart.
func sniff(s *socket.Conn) (multiplexed bool, err error) {
	seen := make([]byte, 0, len(prefaceLine))
	for len(seen) < cap(seen) && strings.HasPrefix(prefaceLine, string(seen)) {
		n, err := s.Read(seen[len(seen):cap(seen)])
		if err != nil {
			return false, err
		}
		seen = seen[:len(seen)+n]
	}
	s.Unread = seen
	return string(seen) == prefaceLine, nil
}

func withALPN(config *tls.Config) *tls.Config {
	if config == nil {
		return nil
	}
	config = config.Clone()
	config.NextProtos = []string{http2.NextProtoTLS, "http/1.1"}
	if choose := config.GetConfigForClient; choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			return withALPN(chosen), err
		}
	}
	return config
}
