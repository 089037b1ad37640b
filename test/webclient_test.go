package test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/http2"
)

// caller says how a web client connects.
type caller struct {
	http1 bool
	// from is the client's address, if not clientIP.
	from string
	tls  *tls.Config
}

// webConn is one HTTP connection through the VIP. Unlike an [http.Client], it
// never sends a request twice.
type webConn struct {
	*http.ClientConn
	caller
	url  string
	wire *recorder
}

// connect makes a connection that closes when the test ends.
func (r *rig) connect(c caller) *webConn {
	r.t.Helper()
	conn, err := r.tryConnect(c)
	check(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

func (r *rig) tryConnect(c caller) (_ *webConn, err error) {
	scheme, address := "http", net.JoinHostPort(r.config.vip, webPort)
	if c.tls != nil {
		scheme = "https"
	}
	conn := &webConn{caller: c, url: scheme + "://" + address, wire: &recorder{}}
	transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: c.tls.Clone()}
	transport.Protocols.SetHTTP1(c.http1)
	transport.Protocols.SetHTTP2(!c.http1)
	transport.Protocols.SetUnencryptedHTTP2(!c.http1)
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		dialer := net.Dialer{Timeout: replyTimeout, LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.from)}}
		return conn.wire, r.client.Do(func() (err error) {
			conn.wire.Conn, err = dialer.DialContext(ctx, network, address)
			return err
		})
	}
	conn.ClientConn, err = transport.NewClientConn(r.t.Context(), scheme, address)
	return conn, err
}

// answer is what a response says of its way.
type answer struct {
	status int
	// backend is empty if lbd answered by itself.
	backend string
	tier    tier
}

func (c *webConn) answer(response *http.Response) (answer, error) {
	a := answer{response.StatusCode, response.Header.Get(backendHeader), tierL7}
	own, _, err := net.SplitHostPort(c.wire.LocalAddr().String())
	switch seen := response.Header.Get(clientHeader); {
	case seen == "" && a.backend != "":
		a.tier = tierL4
	case seen != "" && seen != own:
		err = fmt.Errorf("the backend was told that %s is %s", own, seen)
	}
	return a, err
}

// call makes a request, and fails if a 200 does not bring its body back.
func (c *webConn) call(method, path, body string) (answer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), replyTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	response, err := c.RoundTrip(request)
	if err != nil {
		return answer{}, fmt.Errorf("%s %s from %s: %w", method, path, c.wire.LocalAddr(), err)
	}
	defer response.Body.Close()
	echoed, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode == http.StatusOK && string(echoed) != body {
		return answer{}, errors.Join(fmt.Errorf("%s %s: sent %q and read %q", method, path, body, echoed), err)
	}
	return c.answer(response)
}

// post makes a request that lbd may not retry, and that has to succeed.
func (c *webConn) post() (answer, error) {
	a, err := c.call(http.MethodPost, "/", "a body")
	if err == nil && a.status != http.StatusOK {
		err = fmt.Errorf("POST /: status %d from %q", a.status, a.backend)
	}
	return a, err
}

func (c *webConn) mustPost(t *testing.T) answer {
	t.Helper()
	a, err := c.post()
	check(t, err)
	return a
}

// recorder keeps what a connection receives.
type recorder struct {
	net.Conn
	mu       sync.Mutex
	received []byte
}

// Write holds back any answer until it returns. Go's HTTP/1.1 client closes a
// connection whose response comes 50 ms before the end of the request's write,
// and a busy machine can pause the writer for that long. Tests write too little to block.
func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.Conn.Write(p)
}

func (r *recorder) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.received = append(r.received, p[:n]...)
	return n, err
}

// goAways returns the last stream id of each GOAWAY that a cleartext HTTP/2
// connection has received.
func (r *recorder) goAways() (ids []uint32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	framer := http2.NewFramer(nil, bytes.NewReader(r.received))
	for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
		if goAway, ok := frame.(*http2.GoAwayFrame); ok {
			ids = append(ids, goAway.LastStreamID)
		}
	}
	return ids
}
