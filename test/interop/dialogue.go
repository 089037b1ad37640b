package interop

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// errHangs is for a proxy that neither carries a message nor refuses it.
var errHangs = errors.New("hangs")

// Rows name this host. Each dialogue puts a name of its own and of the same length
// in its place, and so knows the late requests of an earlier one.
const host = "example.test"

var (
	dialogues atomic.Uint32
	ownHost   = regexp.MustCompile(`d\d{6}\.test`)
)

// pairing is the versions that a client and a backend speak.
type pairing struct{ client, backend version }

func (p pairing) String() string { return string(p.client) + ">" + string(p.backend) }

// A dialogue plays a row's steps once. It is both the client and the backend, on
// one goroutine. Rows are written in HTTP/1.1, and it translates them for the other versions.
type dialogue struct {
	pairing
	comparison
	port *port
	// patience bounds a wait in which nothing arrives.
	patience time.Duration
	host     string
	changed  chan struct{}

	// front is the client's connection. said is all that it has sent there, and requests is what that means.
	front    *connection
	said     string
	requests []*message
	// answers has what the backend has sent for each of those.
	answers []*answer
	// settled counts the requests that have arrived whole, and whose answers have.
	settled int
	// upgraded is set once the backend has sent a 101.
	upgraded bool

	backs []*connection
	// arrivals are the requests that the backend has got from that connection, in order.
	arrivals []*arrival

	// over is set once a step has ended the client's connection, or a message has been cut.
	over bool
	// change is the first breach of transparency.
	change error
}

type answer struct {
	reader
	method   string
	messages []*message
}

func (a *answer) add(text string, ended progress) {
	a.text, a.ended = a.text+text, ended
	a.messages = new(a.reader).responses(a.method)
}

type connection struct {
	*socket
	// session is nil in HTTP/1.
	session *session
	// arrivals are all the requests that a backend has got here.
	arrivals []*arrival
	// answered counts those whose response has been sent whole.
	answered int
	upgraded bool
}

type arrival struct {
	*message
	conn   *connection
	stream *h2Stream
	// sentAsHTTP10 is how much of the answer an HTTP/1.0 backend has sent.
	sentAsHTTP10 int
}

func newDialogue(p *port, versions pairing, patience time.Duration) *dialogue {
	return &dialogue{
		pairing: versions, port: p, patience: patience,
		comparison: comparison{noTrailers: versions.client == http10 || versions.backend == http10},
		host:       fmt.Sprintf("d%06d.test", dialogues.Add(1)), changed: make(chan struct{}, 1),
	}
}

// connect gives the client a new connection.
func (d *dialogue) connect() error {
	if d.front != nil {
		d.front.conn.Close()
	}
	d.said, d.requests, d.answers, d.arrivals = "", nil, nil, nil
	d.settled, d.upgraded, d.over = 0, false, false
	tcp, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(d.port.front))
	if err != nil {
		return err
	}
	var conn net.Conn = tcp
	if d.port.frontTLS != nil {
		conn = tls.Client(tcp, d.port.frontTLS.offering(d.client))
	}
	d.front = &connection{socket: newSocket(conn, tcp, d.changed)}
	if d.client == http2 {
		d.front.session = newSession(d.front.socket, true)
	}
	return nil
}

func (d *dialogue) accept(tcp *net.TCPConn) {
	var conn net.Conn = tcp
	if d.port.backendTLS != nil {
		conn = tls.Server(tcp, d.port.backendTLS.offering(d.backend))
	}
	c := &connection{socket: newSocket(conn, tcp, d.changed)}
	if d.backend == http2 {
		c.session = newSession(c.socket, false)
	}
	d.backs = append(d.backs, c)
}

// hangUp ends every connection, and waits until the proxy has let go of the backend's.
// The next dialogue on the port thus starts with none.
func (d *dialogue) hangUp() {
	if d.front != nil {
		d.front.reset()
	}
	for len(d.port.accepted) > 0 {
		d.accept(<-d.port.accepted)
	}
	for _, c := range d.backs {
		_ = c.tcp.CloseWrite() // It may be closed already.
	}
	for _, c := range d.backs {
		select {
		case <-c.done:
		case <-time.After(d.patience):
		}
		c.tcp.Close()
	}
}

// await waits while f returns errPending.
func (d *dialogue) await(f func() error) error {
	for {
		err := d.poll()
		if err == nil {
			err = f()
		}
		if !errors.Is(err, errPending) {
			return err
		}
		select {
		case <-d.changed:
		case tcp := <-d.port.accepted:
			d.accept(tcp)
		case <-time.After(d.patience):
			return fmt.Errorf("%w: %s", errHangs, err.Error())
		}
	}
}

// poll takes in what has arrived on either side.
func (d *dialogue) poll() error {
	for _, c := range d.backs {
		if c.session == nil {
			r := c.read()
			for i, m := range r.requests(c.upgraded) {
				d.arrive(c, i, m, nil)
			}
			// Like a real server, the backend closes once it has answered all that can come.
			if r.ended != open && !c.upgraded && c.answered == len(c.arrivals) {
				c.conn.Close()
			}
			continue
		}
		if err := c.session.poll(); err != nil {
			return err
		}
		begun := slices.DeleteFunc(slices.Clone(c.session.streams), func(s *h2Stream) bool { return len(s.received) == 0 })
		for i, s := range begun {
			d.arrive(c, i, s.received[0], s)
		}
	}
	if d.front.session != nil {
		return d.front.session.poll()
	}
	return nil
}

// arrive records the present state of a connection's i-th request.
func (d *dialogue) arrive(c *connection, i int, m *message, s *h2Stream) {
	if i < len(c.arrivals) {
		c.arrivals[i].message = m
		return
	}
	a := &arrival{message: m, conn: c, stream: s}
	c.arrivals = append(c.arrivals, a)
	if name := ownHost.FindString(strings.Join(m.fields.values("Host"), " ")); name == "" || name == d.host {
		d.arrivals = append(d.arrivals, a)
	}
}

// sentAnswer returns what the backend has sent for the i-th request.
func (d *dialogue) sentAnswer(i int) []*message {
	if i < 0 || i >= len(d.answers) {
		return nil
	}
	return d.answers[i].messages
}

// gotAnswer returns what the client has got for its i-th request, and whether more can come.
func (d *dialogue) gotAnswer(i int) (answer []*message, more bool) {
	if d.front.session != nil {
		s := d.clientStream(i)
		return s.received, !s.gone
	}
	r, requests := d.front.read(), d.requests
	for _, earlier := range requests[:min(i, len(requests))] {
		if !finished(r.responses(earlier.method)) {
			return nil, r.ended == open
		}
	}
	method := http.MethodGet
	if i < len(requests) {
		method = requests[i].method
	}
	return r.responses(method), r.ended == open
}

func (d *dialogue) clientStream(i int) *h2Stream { return d.front.session.stream(uint32(2*i + 1)) }

// current is the index of the request that the backend is answering, or is to answer next.
func (d *dialogue) current() int {
	if last := len(d.answers) - 1; last >= 0 && (d.upgraded || !finished(d.sentAnswer(last))) {
		return last
	}
	return len(d.answers)
}

// settle waits until each side has all that the other has sent. A pipelined
// request need not arrive before the one ahead of it is answered.
func (d *dialogue) settle() error {
	if d.over {
		return nil
	}
	return d.await(func() error {
		for i := d.settled; i < min(len(d.requests), d.current()+1); i++ {
			// What the client has got comes first: if the proxy has refused, that explains the rest.
			if err := d.checkAnswer(i); err != nil {
				return err
			}
			if err := d.checkRequest(i); err != nil {
				return err
			}
			if i < d.current() && d.requests[i].progress == whole {
				d.settled = i + 1
			}
		}
		// What follows a request for an upgrade may look like another.
		if n := len(d.requests); len(d.arrivals) > n && (n == 0 || !d.requests[n-1].fields.has("Upgrade")) {
			return fmt.Errorf("%w a request that was not sent: %s", errMalformed, brief(d.arrivals[n].target))
		}
		return nil
	})
}

func (d *dialogue) checkRequest(i int) error {
	if i >= len(d.arrivals) {
		return fmt.Errorf("%w for the request", errPending)
	}
	if answer := d.sentAnswer(i); finished(answer) && final(answer).status >= http.StatusMultipleChoices {
		return nil // The backend wants no more of it.
	}
	got := d.arrivals[i]
	if got.protocol == "HTTP/1.0" && got.chunked {
		got.note("chunks in HTTP/1.0")
	}
	if got.protocol == "HTTP/1.1" && !got.fields.has("Host") && d.client != http11 {
		got.note("an HTTP/1.1 request with no Host")
	}
	return d.checkMessage(d.requests[i], got.message)
}

func (d *dialogue) checkAnswer(i int) error {
	sent := d.sentAnswer(i)
	got, more := d.gotAnswer(i)
	if d.client == http10 {
		sent = slices.DeleteFunc(slices.Clone(sent), (*message).interim)
		if slices.ContainsFunc(got, (*message).interim) {
			return fmt.Errorf("%w an interim response to HTTP/1.0", errMalformed)
		}
		if len(got) > 0 && got[0].chunked {
			return fmt.Errorf("%w chunks to HTTP/1.0", errMalformed)
		}
	} else {
		// The proxy may send a 100 of its own.
		sent, got = oneContinue(sent, sent), oneContinue(got, sent)
	}
	var err error
	for j := 0; j < max(len(sent), len(got)) && err == nil; j++ {
		switch {
		case j >= len(sent):
			err = fmt.Errorf("answers %d", got[j].status)
		case j >= len(got):
			err = fmt.Errorf("%w for the response", errPending)
		default:
			err = d.checkMessage(sent[j], got[j])
		}
	}
	if !more && (errors.Is(err, errPending) || err == nil && !finished(got)) {
		return errors.New("closes or resets")
	}
	return err
}

// oneContinue drops the responses with status 100, but for the first if the backend has sent one.
func oneContinue(answer, sent []*message) []*message {
	isContinue := func(m *message) bool { return m.status == http.StatusContinue }
	first := slices.IndexFunc(answer, isContinue)
	keep := slices.ContainsFunc(sent, isContinue)
	return slices.DeleteFunc(slices.Clone(answer), func(m *message) bool { return isContinue(m) && (!keep || m != answer[first]) })
}

func (d *dialogue) checkMessage(sent, got *message) error {
	if got.flaw != "" && !d.port.direct() {
		return fmt.Errorf("%w %s", errMalformed, got.flaw)
	}
	err := d.compare(sent, got)
	if err == nil && d.change == nil && sent.status != http.StatusContinue {
		d.change = d.transparent(sent, got, d.pairing == pairing{http11, http11})
	}
	return err
}

// clientSends does not wait for the text to arrive.
func (d *dialogue) clientSends(text string) error {
	text = strings.ReplaceAll(text, host, d.host)
	if d.client == http10 {
		text = strings.ReplaceAll(text, " HTTP/1.1\r\n", " HTTP/1.0\r\n")
	}
	d.said += text
	d.requests = (&reader{text: d.said}).requests(d.upgraded)
	if d.client != http2 {
		if err := d.front.send(text); err != nil {
			return errors.New("closes while the client sends")
		}
		return nil
	}
	last := len(d.requests) - 1
	return d.await(func() error { return d.front.session.send(d.clientStream(last), d.requests[last:]) })
}

// backendSends does not wait for the text to arrive. Like a real server, the
// backend closes after a response if either message says that it is the last.
func (d *dialogue) backendSends(text string) error {
	i := d.current()
	if i == len(d.answers) {
		d.answers = append(d.answers, &answer{method: d.requests[i].method})
	}
	text = strings.ReplaceAll(text, host, d.host)
	d.answers[i].add(text, open)
	a, answer := d.arrivals[i], d.sentAnswer(i)
	if m := final(answer); m != nil && m.status == http.StatusSwitchingProtocols {
		if !slices.Equal(a.fields.tokens("Upgrade"), d.requests[i].fields.tokens("Upgrade")) ||
			!d.port.direct() && !slices.Contains(a.fields.tokens("Connection"), "upgrade") {
			return errors.New("drops the upgrade")
		}
		d.upgraded, a.conn.upgraded = true, true
		d.requests = (&reader{text: d.said}).requests(true)
	}
	switch d.backend {
	case http2:
		return d.await(func() error { return a.conn.session.send(a.stream, answer) })
	case http10:
		text = asHTTP10(final(answer))[a.sentAsHTTP10:]
		a.sentAsHTTP10 += len(text)
	case http11:
	}
	_ = a.conn.send(text) // If it fails, the client's side shows how.
	if finished(answer) && !d.upgraded {
		a.conn.answered++
		if d.backend == http10 || a.last() || final(answer).last() {
			a.conn.conn.Close()
		}
	}
	return nil
}

// asHTTP10 writes a response as an HTTP/1.0 server would. With no length, the close ends it.
func asHTTP10(m *message) string {
	if m == nil {
		return ""
	}
	lines := []string{fmt.Sprintf("HTTP/1.0 %d %s", m.status, m.reason)}
	for _, f := range m.fields {
		if !m.hopByHop(f.name) {
			lines = append(lines, f.name+": "+f.value)
		}
	}
	return head(lines...) + m.body
}

// finish checks the state that the steps have left. The client's connection is
// closed if it should be, and the next request works, on that connection if it is still open.
func (d *dialogue) finish() error {
	last := len(d.answers) - 1
	reusable := !d.over && !d.upgraded && finished(d.sentAnswer(last)) && d.requests[last].progress == whole
	if reusable && d.client != http2 {
		got, _ := d.gotAnswer(last)
		if d.requests[last].last() || final(got).last() {
			reusable = false
			if err := clientSeesClose(d); err != nil {
				return err
			}
		}
		// A proxy may close with no warning if the backend did not want the whole body.
		reusable = reusable && d.arrivals[last].progress == whole
	}
	if !reusable {
		if err := d.connect(); err != nil {
			return err
		}
	}
	if err := d.play(client(get("/next")), backend(ok())); err != nil {
		return fmt.Errorf("with the next request, %w", err)
	}
	return nil
}

func (d *dialogue) play(steps ...step) error {
	for _, step := range steps {
		if err := step(d); err != nil {
			return err
		}
		if err := d.settle(); err != nil {
			return err
		}
	}
	return nil
}

type port struct {
	route
	// accepted has the backend's new connections.
	accepted chan *net.TCPConn
}

func (p *port) direct() bool { return p.front == p.backend }
