package h1

import (
	"bufio"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

var (
	errUnasked = errors.New("the backend sent a response to no request")
	errRetired = errors.New("the connection was retired")
)

// Client is the side of a connection that faces a backend. It implements
// [stream.Upstream], and unlike http.Transport never sends a request twice.
type Client struct {
	loop   *loop.Loop
	socket *socket.Conn
	owner  stream.Owner
	// budget bounds the heads that reader takes from the socket.
	budget io.LimitedReader
	reader *bufio.Reader

	// writing is held by the goroutine that writes a request, and guards writer.
	writing sync.Mutex
	writer  *bufio.Writer

	current        *request
	idle           *loop.Timer
	retired, ended bool
	// signedIn means that it has carried NTLM or Negotiate credentials. The core sends those only
	// on connections that one client has to itself.
	signedIn bool
}

// NewClient takes a new connection.
func NewClient(l *loop.Loop, s *socket.Conn, owner stream.Owner) *Client {
	c := &Client{loop: l, socket: s, owner: owner, budget: io.LimitedReader{R: s}, writer: bufio.NewWriter(s)}
	c.reader = bufio.NewReader(&c.budget)
	return c
}

// Serve implements [stream.Upstream].
func (c *Client) Serve() {
	_ = c.socket.SetDeadline(time.Time{})
	c.loop.Do(c.rest)
	for {
		c.budget.N = stream.MaxResponseHeaderBytes
		_, err := c.reader.Peek(1)
		var r *request
		c.loop.Do(func() { r = c.current })
		switch {
		case err != nil:
			c.loop.Do(func() { c.lose(err) })
			return
		case r == nil:
			err = errUnasked
		default:
			err = r.readResponse()
		}
		if err != nil {
			c.loop.Do(func() { c.Close(err) })
			return
		}
	}
}

// lose closes a connection on which no response has begun. A backend may close an
// idle one just as a request leaves. Its FIN then confirms none of the request's
// bytes, which proves that it had closed before it saw any.
func (c *Client) lose(cause error) {
	failure := stream.Failure{Code: http2.ErrCodeInternal, Err: cause}
	if r := c.current; r != nil {
		acked, known := c.socket.Acked()
		if !r.begun || known && acked == r.ackedBefore && errors.Is(cause, io.EOF) {
			failure.Fate = stream.Unsent
		}
	}
	c.close(failure)
}

// rest makes the connection wait for a request.
func (c *Client) rest() {
	c.current = nil
	if c.retired || c.ended {
		c.Close(errRetired)
		return
	}
	c.idle = c.loop.After(stream.UpstreamIdleTimeout, c.Retire)
	c.owner.Ready(c)
}

// Available implements [stream.Upstream].
func (c *Client) Available() bool { return c.current == nil && !c.ended }

// Open implements [stream.Upstream].
func (c *Client) Open(peer stream.Peer, head *stream.Head, end bool) (stream.Peer, error) {
	c.idle.Stop()
	c.signedIn = c.signedIn || head.Fields.AuthenticateConnection()
	r := &request{client: c, head: head, bodiless: end || head.Upgrade != ""}
	r.init(c.loop, c.socket, head.Account)
	r.peer, r.ended = peer, end
	c.current = r
	c.loop.Go(r.write)
	return r, nil
}

// Retire implements [stream.Upstream].
func (c *Client) Retire() {
	if c.retired = true; c.current == nil {
		c.Close(errRetired)
	}
}

// Close implements [stream.Upstream].
func (c *Client) Close(cause error) {
	c.close(stream.Failure{Code: http2.ErrCodeInternal, Err: cause})
}

func (c *Client) close(failure stream.Failure) {
	if c.ended {
		return
	}
	c.ended = true
	c.idle.Stop()
	c.socket.Sever()
	c.owner.Closed(c, failure.Err)
	if c.current != nil {
		c.current.Fail(failure)
	}
}
