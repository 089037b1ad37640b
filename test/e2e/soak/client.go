package soak

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/test/internal/rig"
)

// soakRequest is a request, and what its client saw of it.
type soakRequest struct {
	id     soakID
	path   soakPath
	http1  bool
	method string
	// retryRoute is whether it takes the route that has a retry policy.
	retryRoute bool
	// upload and download are the bodies' sizes. The second comes in pieces.
	upload, download, pieces int
	// unsized sends the body without its length, and abandoned leaves in mid-response.
	unsized, abandoned bool
	// refuser is a backend that answers it with 503.
	refuser string
	// closing has the backend end its connection from the L7 tier gracefully.
	closing bool
	denial  soakDenial

	began, ended time.Time
	// connected is when its connection was made, and previous who last answered on that.
	connected time.Time
	previous  string
	// backend is who answered.
	backend string
	// refused means that the refuser has answered, and denied that a filter has.
	refused, denied bool
	err             error
}

func (q *soakRequest) String() string {
	if q.path.kind == soakUDP {
		return fmt.Sprintf("datagram %d (%s, %d bytes, after an answer from %q, from %s to %s)",
			int(q.id), q.path.name, q.upload, q.previous, q.began.Format(soakClock), q.ended.Format(soakClock))
	}
	return fmt.Sprintf("request %d (%s, HTTP/1.1 %v, %s %s, from %s to %s)", int(q.id), q.path.name, q.http1, q.method, q.target(),
		q.began.Format(soakClock), q.ended.Format(soakClock))
}

// route returns the path that the backend is to get.
func (q *soakRequest) route() string {
	if q.retryRoute {
		return "/retry"
	}
	return "/once"
}

func (q *soakRequest) target() string {
	prefix, closing := "", 0
	if q.path.kind == soakFiltered {
		prefix = filteredPrefix
	}
	if q.closing {
		closing = 1
	}
	return fmt.Sprintf("%s%s?upload=%d&download=%d&pieces=%d&refuser=%s&close=%d&denial=%d",
		prefix, q.route(), q.upload, q.download, q.pieces, q.refuser, closing, q.denial)
}

// seen returns what the backend is to say of the request in [seenHeader].
func (q *soakRequest) seen() soakSeen {
	seen := soakSeen{path: q.route()}
	if q.path.kind == soakFiltered {
		seen.user = strconv.Itoa(int(q.id))
	}
	if q.path.kind == soakAnnounced {
		seen.announced = announcedClient
	}
	return seen
}

// read checks a response.
func (q *soakRequest) read(response *http.Response) error {
	q.backend = response.Header.Get(rig.BackendHeader)
	want := q.id.text(q.download)
	var from io.Reader = response.Body
	if q.abandoned {
		want = want[:len(want)/2]
		from = io.LimitReader(from, int64(len(want)))
	}
	got, err := io.ReadAll(from)
	q.refused = response.StatusCode == http.StatusServiceUnavailable && q.refuser != "" && q.backend == q.refuser
	q.denied = response.StatusCode == int(q.denial)
	switch atL7 := response.Header.Get(rig.ClientHeader) != ""; {
	case q.denied:
		return err
	case q.backend != "" && q.denial != 0 && q.denial != overRate:
		return fmt.Errorf("%w: it was not refused with %d", errSoakWrongAnswer, q.denial)
	case response.StatusCode != http.StatusOK && !q.refused:
		return fmt.Errorf("%s from %q: %.200q", response.Status, q.backend, got)
	case atL7 != (q.path.tier == rig.TierL7):
		return fmt.Errorf("%w: it passed the other tier", errSoakWrongAnswer)
	case response.Header.Get(seenHeader) != q.seen().String():
		return fmt.Errorf("%w: %s saw %s, want %s", errSoakWrongAnswer, q.backend, response.Header.Get(seenHeader), q.seen())
	case err != nil:
		return fmt.Errorf("after %d bytes from %s: %w", len(got), q.backend, err)
	case !q.refused && !bytes.Equal(got, want):
		return fmt.Errorf("%w: %d bytes from %s differ from the %d that are due", errSoakWrongAnswer, len(got), q.backend, len(want))
	}
	return nil
}

// errSoakWrongAnswer is a failure that not even a freeze excuses.
var errSoakWrongAnswer = errors.New("a wrong answer")

// errSoakHandshake is a failure before the request was sent, so that no backend has a record of it.
var errSoakHandshake = errors.New("the TLS handshake failed")

// announcedClient is the client that each PROXY header names.
const announcedClient = "192.0.2.7"

// soakConn is a client's connection. It sends each request once, whatever happens.
type soakConn struct {
	net.Conn
	connected time.Time
	// It has one of these two.
	reader *bufio.Reader
	h2     *http.ClientConn

	// turn is held from the decision to send a request until its head is written, so
	// that none follows the answer to the PING that comes with a GOAWAY.
	turn sync.Mutex
	// spent means that it takes no more requests: it was told so, or one has failed.
	spent    bool
	previous string

	// frame holds the start of a frame's header, and payload counts the bytes before the next.
	frame   []byte
	payload int
}

func (p soakPath) dial(http1 bool) (*soakConn, error) {
	c := &soakConn{connected: time.Now()}
	dialer := net.Dialer{Timeout: rig.Patience, LocalAddr: &net.TCPAddr{IP: net.ParseIP(p.from)}}
	err := p.host.Do(func() (err error) {
		c.Conn, err = dialer.Dial("tcp", p.address())
		return err
	})
	if err == nil && p.kind == soakAnnounced {
		_, err = fmt.Fprintf(c.Conn, "PROXY TCP4 %s %s %d %s\r\n", announcedClient, p.vip, c.LocalAddr().(*net.TCPAddr).Port, p.port)
	}
	if err == nil && p.tls != nil {
		c.Conn, err = p.secure(c.Conn, http1)
	}
	switch {
	case err != nil:
	case http1:
		c.reader = bufio.NewReader(c.Conn)
	default:
		// Any TLS lies below c, so that Read sees frames.
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetUnencryptedHTTP2(true)
		transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return c, nil }
		c.h2, err = transport.NewClientConn(context.Background(), "http", c.RemoteAddr().String())
	}
	return c, err
}

func (p soakPath) secure(raw net.Conn, http1 bool) (net.Conn, error) {
	config := p.tls.Clone()
	if !http1 {
		config.NextProtos = []string{http2.NextProtoTLS}
	}
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	conn := tls.Client(raw, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(errSoakHandshake, err, raw.Close())
	}
	return conn, nil
}

// Read looks out for a GOAWAY, on behalf of HTTP/2.
func (c *soakConn) Read(p []byte) (int, error) {
	const headerLength = 9
	n, err := c.Conn.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		skip := min(c.payload, len(rest))
		take := min(headerLength-len(c.frame), len(rest)-skip)
		c.payload, c.frame, rest = c.payload-skip, append(c.frame, rest[skip:][:take]...), rest[skip+take:]
		if len(c.frame) < headerLength {
			break
		}
		header, _ := http2.ReadFrameHeader(bytes.NewReader(c.frame)) // It is whole.
		c.payload, c.frame = int(header.Length), c.frame[:0]
		if header.Type == http2.FrameGoAway {
			c.turn.Lock()
			c.spent = true
			c.turn.Unlock()
		}
	}
	return n, err
}

// reserve reports whether the connection takes a request. If so, send must follow. A
// connection that lbd has closed without notice does take one, which then fails.
func (c *soakConn) reserve() bool {
	c.turn.Lock()
	if c.spent {
		c.turn.Unlock()
		return false
	}
	return true
}

func (c *soakConn) send(q *soakRequest) {
	q.connected, q.previous = c.connected, c.previous
	written := sync.OnceFunc(c.turn.Unlock)
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience+time.Duration(q.pieces)*soakPieceGap)
	defer cancel()
	response, err := c.roundTrip(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: written}), q)
	written()
	last := c.h2 == nil && q.abandoned
	if err == nil {
		err = q.read(response)
		if last {
			c.Close() // or closing the body would read it
		}
		response.Body.Close()
	}
	q.ended, q.err = time.Now(), err

	c.turn.Lock()
	defer c.turn.Unlock()
	c.spent = c.spent || last || err != nil || response.Close
	c.previous = cmp.Or(q.backend, c.previous)
}

func (c *soakConn) roundTrip(ctx context.Context, q *soakRequest) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, q.method, "http://"+soakHost+q.target(), bytes.NewReader(q.id.text(q.upload)))
	if err != nil {
		return nil, err
	}
	request.Header.Set(soakIDHeader, q.id.String())
	if q.path.kind == soakFiltered {
		q.addCredentials(request)
	}
	if q.unsized {
		request.ContentLength = -1
	}
	if c.h2 != nil {
		return c.h2.RoundTrip(request)
	}
	deadline, _ := ctx.Deadline()
	if err := errors.Join(c.SetDeadline(deadline), request.Write(c.Conn)); err != nil {
		return nil, err
	}
	return http.ReadResponse(c.reader, request)
}
