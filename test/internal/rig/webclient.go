package rig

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

// WebOptions says how a web client connects.
type WebOptions struct {
	HTTP1 bool
	// From is the client's address, if not ClientIP.
	From string
	TLS  *tls.Config
}

// WebConn is one HTTP connection through the VIP. Unlike an [http.Client], it
// never sends a request twice.
type WebConn struct {
	*http.ClientConn
	WebOptions
	URL  string
	Wire *Recorder
}

// Connect makes a connection that closes when the test ends.
func (r *Rig) Connect(c WebOptions) *WebConn {
	r.T.Helper()
	conn, err := r.TryConnect(c)
	Check(r.T, err)
	r.T.Cleanup(func() { conn.Close() })
	return conn
}

// TryConnect is [Rig.Connect] that returns an error. The caller closes the connection.
func (r *Rig) TryConnect(c WebOptions) (_ *WebConn, err error) {
	scheme, address := "http", net.JoinHostPort(r.Config.VIP, WebPort)
	if c.TLS != nil {
		scheme = "https"
	}
	conn := &WebConn{WebOptions: c, URL: scheme + "://" + address, Wire: &Recorder{}}
	transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: c.TLS.Clone()}
	transport.Protocols.SetHTTP1(c.HTTP1)
	transport.Protocols.SetHTTP2(!c.HTTP1)
	transport.Protocols.SetUnencryptedHTTP2(!c.HTTP1)
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		dialer := net.Dialer{Timeout: ReplyTimeout, LocalAddr: &net.TCPAddr{IP: net.ParseIP(c.From)}}
		return conn.Wire, r.Client.Do(func() (err error) {
			conn.Wire.Conn, err = dialer.DialContext(ctx, network, address)
			return err
		})
	}
	conn.ClientConn, err = transport.NewClientConn(r.T.Context(), scheme, address)
	return conn, err
}

// Answer is a response's status, with the backend and the tier that served it.
type Answer struct {
	Status int
	// Backend is empty if lbd answered by itself.
	Backend string
	Tier    Tier
}

func (c *WebConn) answer(response *http.Response) (Answer, error) {
	a := Answer{response.StatusCode, response.Header.Get(BackendHeader), TierL7}
	own, _, err := net.SplitHostPort(c.Wire.LocalAddr().String())
	switch seen := response.Header.Get(ClientHeader); {
	case seen == "" && a.Backend != "":
		a.Tier = TierL4
	case seen != "" && seen != own:
		err = fmt.Errorf("the backend was told that %s is %s", own, seen)
	}
	return a, err
}

// Call makes a request, and fails if a 200 does not bring its body back.
func (c *WebConn) Call(method, path, body string) (Answer, error) {
	ctx, cancel := context.WithTimeout(context.Background(), ReplyTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return Answer{}, err
	}
	response, err := c.RoundTrip(request)
	if err != nil {
		return Answer{}, fmt.Errorf("%s %s from %s: %w", method, path, c.Wire.LocalAddr(), err)
	}
	defer response.Body.Close()
	echoed, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode == http.StatusOK && string(echoed) != body {
		return Answer{}, errors.Join(fmt.Errorf("%s %s: sent %q and read %q", method, path, body, echoed), err)
	}
	return c.answer(response)
}

// Post makes a request that lbd may not retry, and that has to succeed.
func (c *WebConn) Post() (Answer, error) {
	a, err := c.Call(http.MethodPost, "/", "a body")
	if err == nil && a.Status != http.StatusOK {
		err = fmt.Errorf("POST /: status %d from %q", a.Status, a.Backend)
	}
	return a, err
}

// MustPost is [WebConn.Post] that fails the test on an error.
func (c *WebConn) MustPost(t *testing.T) Answer {
	t.Helper()
	a, err := c.Post()
	Check(t, err)
	return a
}

// Recorder keeps what a connection receives.
type Recorder struct {
	net.Conn
	mu       sync.Mutex
	received []byte
}

// Write holds back any answer until it returns. Go's HTTP/1.1 client closes a
// connection whose response comes 50 ms before the end of the request's write,
// and a busy machine can pause the writer for that long. Tests write too little to block.
func (r *Recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.Conn.Write(p)
}

// Read reads from the connection, and keeps a copy.
func (r *Recorder) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.received = append(r.received, p[:n]...)
	return n, err
}

// GoAways returns the last stream id of each GOAWAY that a cleartext HTTP/2
// connection has received.
func (r *Recorder) GoAways() (ids []uint32) {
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

// HasEnded returns nil once the connection is closed or broken.
func (c *WebConn) HasEnded() error {
	if c.Err() == nil {
		return fmt.Errorf("the connection from %s is still open", c.Wire.LocalAddr())
	}
	return nil
}
