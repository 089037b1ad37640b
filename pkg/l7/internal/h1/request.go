package h1

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httputil"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

var errSpent = errors.New("the connection cannot carry another request")

// request is one exchange with a backend. A goroutine of its own writes it,
// while the connection's reads the response.
type request struct {
	bridge
	client   *Client
	head     *stream.Head
	bodiless bool

	// begun means that some of it may have left, and sent that all will without more from the peer.
	begun, sent bool
	ackedBefore uint64
	switched    bool
	// finished means that the writer has stopped.
	finished bool
}

// Reset implements [stream.Peer]. HTTP/1.1 has no way to say it but to close.
func (r *request) Reset(failure stream.Failure) {
	r.peer = stream.Nobody
	if r.Fail(failure); r.client.current == r {
		r.client.Close(errReset)
	}
}

func (r *request) chunked() bool {
	return !r.bodiless && (r.head.Length == stream.UnknownLength || r.head.Fields.Get("trailer") != "")
}

// write leaves its errors to the reader, who may yet find a response that explains them.
func (r *request) write() {
	c := r.client
	c.writing.Lock()
	defer c.writing.Unlock()
	defer r.loop.Do(func() {
		r.finished = true
		r.changed.Broadcast()
	})

	acked, _ := c.socket.Acked()
	var chunked, dead bool
	r.loop.Do(func() {
		chunked, dead = r.chunked() || !r.bodiless && len(r.trailers) > 0, r.reset
		r.begun, r.ackedBefore, r.sent = true, acked, r.bodiless || !chunked && r.head.Length == 0
	})
	if dead {
		return
	}
	writeRequestHead(c.writer, r.head, cmp.Or(r.head.Authority, c.socket.RemoteAddr().String()), chunked)

	switch {
	case r.head.Upgrade != "":
		r.writeTunnel()
	case chunked:
		body := httputil.NewChunkedWriter(c.writer)
		if r.send(chunkSink{body, c.writer}) != nil {
			return
		}
		r.loop.Do(func() { r.sent = true })
		_ = body.Close()
		writeTrailers(c.writer, r.trailers)
	case !r.bodiless:
		_ = r.send(&sizedSink{request: r, left: r.head.Length})
	}
	_ = c.writer.Flush()
}

type chunkSink struct {
	io.Writer
	under *bufio.Writer
}

func (s chunkSink) Flush() error { return s.under.Flush() }

// sizedSink notes that a request is sent before its last byte leaves, since the
// response may be in before the write returns.
type sizedSink struct {
	*request
	left int64
}

func (s *sizedSink) Write(p []byte) (int, error) {
	if s.left -= int64(len(p)); s.left == 0 {
		s.loop.Do(func() { s.sent = true })
	}
	return s.client.writer.Write(p)
}

func (s *sizedSink) Flush() error { return s.client.writer.Flush() }

// writeTunnel sends nothing after the head unless the backend has switched.
func (r *request) writeTunnel() {
	var switched bool
	err := r.client.writer.Flush()
	r.loop.Do(func() {
		for err == nil && !r.switched && !r.reset {
			r.changed.Wait()
		}
		switched = r.switched
	})
	if switched && r.send(direct{r.socket}) == nil {
		_ = r.socket.CloseWrite()
	}
}

// readResponse returns an error unless the connection can be used again.
func (r *request) readResponse() error {
	c := r.client
	for {
		response, err := http.ReadResponse(c.reader, &http.Request{Method: r.head.Method}) //nolint:bodyclose // That would only read it to its end.
		if err != nil {
			return err
		}
		head := &stream.Head{Status: response.StatusCode, Fields: fieldsOf(response.Header, response.Trailer)}
		head.Length = lengthOf(head.Fields)
		switch {
		case head.Status < http.StatusContinue:
			return fmt.Errorf("status %d", head.Status)
		case head.Interim():
			r.loop.Do(func() { r.peer.Headers(head, false) })
			continue
		}

		c.budget.N = math.MaxInt64
		if head.Status == http.StatusSwitchingProtocols {
			head.Upgrade = upgradeOf(response.Header)
			return r.readTunnel(head)
		}
		return r.readBody(head, response)
	}
}

func (r *request) readBody(head *stream.Head, response *http.Response) (err error) {
	c := r.client
	// A response that is all in frees the connection before the peer sees it, so
	// the peer can turn it down at no cost.
	if length := response.ContentLength; response.Body == http.NoBody || length >= 0 && length <= int64(c.reader.Buffered()) {
		var body []byte
		if response.Body != http.NoBody {
			body, _ = c.reader.Peek(int(length))
			_, _ = c.reader.Discard(len(body))
		}
		r.loop.Do(func() {
			err = r.complete(head, response, func() {
				if r.peer.Headers(head, len(body) == 0); len(body) > 0 {
					r.pass(body, true)
				}
			})
		})
		return err
	}

	r.loop.Do(func() { r.peer.Headers(head, false) })
	readErr := r.receive(response.Body, func(p []byte) {
		err = r.complete(head, response, func() { r.passLast(p, fieldsOf(response.Trailer, nil)) })
	})
	return cmp.Or(readErr, err)
}

// complete lets go of the connection, and has deliver end the response. What is left
// of the upload stops, unless the backend has accepted it and stays to read on.
func (r *request) complete(head *stream.Head, response *http.Response, deliver func()) (err error) {
	c := r.client
	if !r.sent && accepts(head) && !response.Close {
		deliver()
		deliver = func() {}
		for !r.finished && !r.reset {
			r.changed.Wait()
		}
	}
	// The next request on a shared connection could be another client's, in the middle of a sign-in.
	challenged := !c.signedIn && head.Fields.AuthenticateConnection()
	if r.sent && !response.Close && !challenged && c.reader.Buffered() == 0 && !c.ended {
		c.rest()
	} else {
		c.current, err = nil, errSpent
		c.Close(err)
	}
	deliver()

	// A sent request's writer has taken all that it needs, and at most waits for the end.
	r.Fail(stream.Failure{Code: http2.ErrCodeNo, Err: errSpent})
	return err
}

func (r *request) readTunnel(head *stream.Head) error {
	if head.Upgrade == "" || !httpguts.HeaderValuesContainsToken([]string{r.head.Upgrade}, head.Upgrade) {
		return fmt.Errorf("the backend switched to %q, and the client asked for %q", head.Upgrade, r.head.Upgrade)
	}
	r.loop.Do(func() {
		r.switched = true
		r.changed.Broadcast()
		r.peer.Headers(head, false)
	})
	if err := r.receive(r.client.reader, func(p []byte) { r.pass(p, true) }); err != nil {
		return err
	}
	r.loop.Do(func() {
		for !r.finished {
			r.changed.Wait()
		}
	})
	return errSpent
}
