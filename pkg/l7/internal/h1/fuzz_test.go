package h1

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/lbd/lbd/pkg/l7/internal/frametest"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/socket"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// The fuzzers join a Server to a Client. One of them gets the fuzzer's bytes, and net/http reads what the
// other writes. It must find the same messages as lbd did.

// message is a whole one, as a parser found it.
type message struct {
	Method          string
	Status          int
	Header, Trailer http.Header
	Body            string
}

// asNetHTTP leaves out the headers that net/http adds or removes, and those of one hop.
func (m message) asNetHTTP() message {
	m.Header = m.Header.Clone()
	for _, name := range []string{"Host", "Connection", "Upgrade", "Content-Length", "Cache-Control"} {
		m.Header.Del(name)
	}
	return m
}

// witness notes the messages that lbd has found, on their way to the next Peer.
type witness struct {
	stream.Peer
	found   *[]message
	message message
}

// plain replaces what lbd carries and net/http refuses, and notes the fields.
func plain(fields stream.Fields) (stream.Fields, http.Header) {
	fields, header := slices.DeleteFunc(fields, func(f stream.Field) bool { return f.Name == "trailer" }), http.Header{}
	for i, f := range fields {
		text := []byte(f.Value)
		for j, c := range text {
			if c < ' ' && !strings.ContainsRune("\t\r\n\x00", rune(c)) || c == 0x7f {
				text[j] = '?'
			}
		}
		if fields[i].Value = string(text); f.Slot == stream.NoSlot {
			header.Add(f.Name, string(text))
		}
	}
	return fields, header
}

func (w *witness) note(head *stream.Head, end bool) {
	w.message = message{Method: head.Method, Status: head.Status}
	head.Target = "/"
	head.Fields, w.message.Header = plain(head.Fields)
	w.endIf(end || head.Interim())
}

func (w *witness) endIf(end bool) {
	if end {
		*w.found = append(*w.found, w.message.asNetHTTP())
	}
}

func (w *witness) Headers(head *stream.Head, end bool) {
	w.note(head, end)
	w.Peer.Headers(head, end)
}

func (w *witness) Data(p []byte, end bool) int {
	w.message.Body += string(p)
	w.endIf(end)
	return w.Peer.Data(p, end)
}

func (w *witness) Trailers(fields stream.Fields) {
	fields, w.message.Trailer = plain(fields)
	w.endIf(true)
	w.Peer.Trailers(fields)
}

// pair is a Server and a Client with nothing but witnesses between them.
type pair struct {
	t                   *testing.T
	poller              *socket.Poller
	account             *loop.Account
	client              *Client
	backend             net.Conn
	requests, responses []message
}

func newPair(t *testing.T, client, backend net.Conn) *pair {
	l := loop.New(loop.NewBudget(1 << 30))
	p := &pair{t: t, poller: socket.NewPoller(l), account: l.NewAccount(nil), backend: backend}
	l.Do(func() {
		s, _ := p.poller.Accept(client, nil, p.account, p.hangUp) // It fails only for TCP.
		NewServer(l, s, p, stream.Limits{HeaderBytes: 2 << 10, Account: p.account})
	})
	return p
}

func (p *pair) hangUp() {
	if p.client != nil {
		p.client.Close(errClosed)
	}
	_ = p.backend.Close()
}

// wait returns once both connections have closed.
func (p *pair) wait() {
	if p.poller.Loop().Wait(); p.account.Held() != 0 {
		p.t.Errorf("%d bytes were left charged", p.account.Held())
	}
}

func (p *pair) Begin(client stream.Peer) stream.Peer {
	return &opener{pair: p, down: client, witness: witness{found: &p.requests}}
}

func (*pair) Refused(int, error)            {}
func (*pair) Ready(stream.Upstream)         {}
func (*pair) Closed(stream.Upstream, error) {}

// opener is the witness of a request.
type opener struct {
	witness
	pair *pair
	down stream.Peer
}

func (o *opener) Headers(head *stream.Head, end bool) {
	p := o.pair
	if p.client == nil {
		s, _ := p.poller.Adopt(p.backend, nil)
		p.client = &Client{loop: p.poller.Loop(), socket: s, owner: p, authority: "backend"}
		s.SetReceiver(p.client)
	}
	o.note(head, end)
	head.Account = p.account
	o.Peer, _ = p.client.Open(&witness{Peer: o.down, found: &p.responses}, head, end)
}

func same(t *testing.T, byLBD, byNetHTTP []message) {
	if difference := cmp.Diff(byLBD, byNetHTTP, cmpopts.EquateEmpty()); difference != "" {
		t.Errorf("lbd (-) and net/http (+) found different messages:\n%s", difference)
	}
}

func FuzzRequests(f *testing.F) {
	for i, text := range []string{
		"|GET /%zz HTTP/1.1|Host: a|Cookie: \x01||\nHEAD http://b HTTP/1.1\nTE: trailers\n\nGET / HTTP/1.0|Connection: keep-alive, A|A: 1||",
		"POST / HTTP/1.1|Content-Length: 4, 4|Expect: 100-continue||four|PUT / HTTP/1.1|Content-Length: 2|Connection: close||ab",
		"POST / HTTP/1.1|Transfer-Encoding: chunked|Trailer: A||3;a=\"b\"|one|0|A: 1||GET / HTTP/1.1|a[0]: 1||",
		"POST / HTTP/1.1|Connection: Upgrade|Upgrade: tcp|Content-Length: 2||{}GET / HTTP/1.1||",
		"POST / HTTP/1.1|Content-Length: 5|Transfer-Encoding: chunked||0||GET / HTTP/1.1||",
	} {
		f.Add([]byte(crlf(text)), uint8(i*7))
	}
	f.Fuzz(func(t *testing.T, in []byte, piece uint8) {
		near, far := net.Pipe()
		p := newPair(t, &frametest.Tape{In: in, Piece: 1 + int(piece)}, near)
		var found []message
		for reader := bufio.NewReaderSize(far, 64<<10); ; _, _ = io.WriteString(far, crlf("HTTP/1.1 204 No Content||")) {
			request, err := http.ReadRequest(reader)
			if err != nil {
				break
			}
			body, err := io.ReadAll(request.Body)
			if err != nil {
				break
			}
			found = append(found, message{Method: request.Method, Header: request.Header, Trailer: request.Trailer, Body: string(body)}.asNetHTTP())
		}
		_ = far.Close()
		p.wait()
		same(t, p.requests, found)
	})
}

func FuzzResponses(f *testing.F) {
	for i, text := range []string{
		"HTTP/1.1 103 Hints|Link: a|||HTTP/1.1 200 OK|Content-Length: 4||four",
		"HTTP/1.1 200 OK|Transfer-Encoding: chunked|Content-Length: 1||3|one|0|A: 1| 2||",
		"HTTP/1.0 200\nA : 1\n\t2\n\nuntil the close",
		"HTTP/1.1 304 Same|Content-Length: 9|Keep-Alive: timeout=5||",
		"HTTP/1.1 204 No Content|Content-Length: 4||four",
	} {
		f.Add([]byte(crlf(text)), uint8(i*7))
	}
	f.Fuzz(func(t *testing.T, in []byte, piece uint8) {
		request := &http.Request{Method: [...]string{http.MethodGet, http.MethodGet, http.MethodHead}[piece%3]}
		near, far := net.Pipe()
		p := newPair(t, near, &frametest.Tape{In: in, Piece: 1 + int(piece)})
		_, _ = io.WriteString(far, crlf(request.Method+" / HTTP/1.1|Connection: close||"))
		var found []message
		reader := bufio.NewReaderSize(far, 64<<10+2*len(in))
		for response, err := http.ReadResponse(reader, request); err == nil; response, err = http.ReadResponse(reader, request) {
			if body, err := io.ReadAll(response.Body); err == nil && response.Body.Close() == nil {
				found = append(found, message{Status: response.StatusCode, Header: response.Header, Trailer: response.Trailer, Body: string(body)}.asNetHTTP())
			}
		}
		_ = far.Close()
		p.wait()
		same(t, p.responses, found)
	})
}
