package interop

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	frames "golang.org/x/net/http2"
)

// This file has the words that rows are written in.

// head ends each line, and then the head. Trailers are written alike.
func head(lines ...string) string { return strings.Join(append(slices.Clip(lines), "", ""), "\r\n") }

// request is the head of one, given its method and target.
func request(methodAndTarget string, headers ...string) string {
	return head(slices.Concat([]string{methodAndTarget + " HTTP/1.1", "Host: " + host}, headers)...)
}

// response is the head of one, given its status and reason phrase.
func response(status string, headers ...string) string {
	return head(slices.Concat([]string{"HTTP/1.1 " + status}, headers)...)
}

func get(target string, headers ...string) string { return request("GET "+target, headers...) }

// post and ok are whole messages with the body "hello".
func post(headers ...string) string { return withBody(request("POST /", headers...), "hello") }
func ok(headers ...string) string   { return withBody(response("200 OK", headers...), "hello") }

// withBody adds a length to a head, and then the body.
func withBody(text, body string) string {
	return fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", strings.TrimSuffix(text, "\r\n"), len(body), body)
}

const chunked = "Transfer-Encoding: chunked"

func chunks(parts ...string) string {
	var text strings.Builder
	for _, part := range parts {
		fmt.Fprintf(&text, "%x\r\n%s\r\n", len(part), part)
	}
	return text.String()
}

func lastChunk(trailers ...string) string { return "0\r\n" + head(trailers...) }

// filler is a text of n bytes with no short period.
func filler(n int) string {
	var text strings.Builder
	for text.Len() < n {
		fmt.Fprintf(&text, "%x.", text.Len())
	}
	return text.String()[:n]
}

// numbered is n headers with different names.
func numbered(n int) (headers []string) {
	for i := range n {
		headers = append(headers, fmt.Sprintf("X-Header-%d: %[1]d", n-i))
	}
	return headers
}

// A step is something that one side does or checks. After each, all that was sent so far has to arrive.
type step func(*dialogue) error

func client(text string) step  { return func(d *dialogue) error { return d.clientSends(text) } }
func backend(text string) step { return func(d *dialogue) error { return d.backendSends(text) } }

// atOnce takes steps with no wait between them.
func atOnce(steps ...step) step {
	return func(d *dialogue) error {
		for _, step := range steps {
			if err := step(d); err != nil {
				return err
			}
		}
		return nil
	}
}

func pause(length time.Duration) step {
	return func(*dialogue) error {
		time.Sleep(length)
		return nil
	}
}

// moment is time enough for a proxy to act on what it has got, unless the machine is busy.
var moment = pause(30 * time.Millisecond)

// byteByByte sends a text in segments of one byte.
func byteByByte(sender func(string) step, text string) step {
	var steps []step
	for i := range len(text) {
		steps = append(steps, sender(text[i:i+1]), pause(time.Millisecond))
	}
	return atOnce(steps...)
}

func (d *dialogue) latest() *arrival { return d.arrivals[len(d.arrivals)-1] }

func clientHalfCloses(d *dialogue) error { return d.front.closeWrite() }

func backendHalfCloses(d *dialogue) error {
	d.answers[len(d.answers)-1].add("", whole)
	return d.latest().conn.closeWrite()
}

func clientCloses(d *dialogue) error {
	d.over = true
	return d.front.conn.Close()
}

// clientResets resets the stream in HTTP/2, and else the connection.
func clientResets(d *dialogue) error {
	d.over = true
	if d.client == http2 {
		d.front.session.reset(d.clientStream(len(d.requests)-1), frames.ErrCodeCancel)
	} else {
		d.front.reset()
	}
	return nil
}

// clientReconnects leaves the backend's connections as they are.
func clientReconnects(d *dialogue) error { return d.connect() }

func backendCloses(d *dialogue) error {
	if last := len(d.answers) - 1; last >= 0 {
		d.answers[last].add("", whole)
	}
	d.over = d.over || d.upgraded || !finished(d.sentAnswer(len(d.arrivals)-1))
	d.latest().conn.conn.Close()
	return nil
}

// backendResets resets the stream in HTTP/2, and else the connection.
func backendResets(d *dialogue) error {
	d.over = d.over || d.upgraded || !finished(d.sentAnswer(len(d.arrivals)-1))
	if a := d.latest(); d.backend == http2 {
		a.conn.session.reset(a.stream, frames.ErrCodeInternal)
	} else {
		a.conn.reset()
	}
	return nil
}

// ifReused is a backend whose idle timeout runs out just as a request arrives: it
// takes no notice of the request, and ends the connection. A new connection has no such timeout.
func ifReused(end func(*socket)) step {
	return func(d *dialogue) error {
		if a := d.latest(); len(a.conn.arrivals) > 1 {
			end(a.conn.socket)
			d.arrivals = d.arrivals[:len(d.arrivals)-1]
		}
		return nil
	}
}

var (
	backendClosesIfReused = ifReused(func(s *socket) { s.conn.Close() })
	backendResetsIfReused = ifReused((*socket).reset)
)

// clientDecides follows the close of a reused connection. The client's connection
// has to close too, with no response, and the request must not be sent again.
func clientDecides(d *dialogue) error {
	i := len(d.answers)
	if len(d.arrivals) > i {
		return d.backendSends(ok()) // The connection was new.
	}
	err := clientSeesClose(d)
	if got, _ := d.gotAnswer(i); len(got) > 0 {
		return fmt.Errorf("answers %d", got[0].status)
	}
	if len(d.arrivals) > i {
		return errors.New("sends it again")
	}
	return err
}

// clientSeesClose waits for the end of an HTTP/1 client's connection.
func clientSeesClose(d *dialogue) error {
	d.over = d.over || !d.upgraded
	return d.await(func() error {
		if d.front.read().ended == open {
			return fmt.Errorf("%w for the client's connection to close", errPending)
		}
		return nil
	})
}

// backendSeesEnd waits for the end of the latest request's connection, or the reset of its stream.
func backendSeesEnd(d *dialogue) error {
	return d.await(func() error {
		a := d.latest()
		if a.progress == whole && d.requests[len(d.arrivals)-1].progress != whole {
			return fmt.Errorf("%w a cut request as a whole one", errMalformed)
		}
		if a.stream != nil && !a.stream.gone || a.stream == nil && a.conn.read().ended == open {
			return fmt.Errorf("%w for the backend to be told", errPending)
		}
		return nil
	})
}

// clientSeesFailure waits until the client can tell that its latest request
// has failed: by a status from 500 up, or by a response that is cut or missing.
func clientSeesFailure(d *dialogue) error {
	d.over = true
	return d.await(func() error {
		got, more := d.gotAnswer(len(d.requests) - 1)
		switch m := final(got); {
		case m != nil && m.flaw != "":
			return fmt.Errorf("%w %s", errMalformed, m.flaw)
		case m != nil && m.status >= http.StatusInternalServerError:
			return nil
		case finished(got):
			return fmt.Errorf("ends a %d as if it were whole", m.status)
		case more:
			return fmt.Errorf("%w for the failure", errPending)
		}
		return nil
	})
}

// clientIsRefused waits for a response of the proxy's own, and then the close.
func clientIsRefused(statuses ...int) step {
	return func(d *dialogue) error {
		d.over = true
		err := d.await(func() error {
			if err := backendGotNoRequest(d); err != nil {
				return err
			}
			got, more := d.gotAnswer(len(d.answers))
			switch m := final(got); {
			case m == nil && more:
				return fmt.Errorf("%w for the refusal", errPending)
			case m == nil:
				return errors.New("closes or resets")
			case !slices.Contains(statuses, m.status):
				return fmt.Errorf("answers %d", m.status)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return clientSeesClose(d)
	}
}

// backendGotNoRequest checks the requests that the backend has not answered. The
// sound start of one may have arrived, if it was sent with a body, but no more.
func backendGotNoRequest(d *dialogue) error {
	for _, a := range d.arrivals[len(d.answers):] {
		if a.flaw != "" {
			return fmt.Errorf("%w %s", errMalformed, a.flaw)
		}
		if a.progress == whole {
			return fmt.Errorf("%w the request, with the body %s", errMalformed, brief(a.body))
		}
	}
	return nil
}

// backendSees and clientSees check for headers in exactly this spelling, as some
// simple programs do. HTTP/2 has only lower case.
func backendSees(headers ...string) step {
	return func(d *dialogue) error { return hasHeaders(d.latest().message, headers) }
}

func clientSees(headers ...string) step {
	return func(d *dialogue) error {
		got, _ := d.gotAnswer(len(d.answers) - 1)
		return hasHeaders(final(got), headers)
	}
}

func hasHeaders(m *message, headers []string) error {
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if m.protocol == "" {
			name = strings.ToLower(name)
		}
		if !slices.Contains(m.fields, field{name, value}) {
			return fmt.Errorf("does not spell out %s", brief(header))
		}
	}
	return nil
}

func backendLacks(name string) step {
	return func(d *dialogue) error {
		if d.latest().fields.has(name) {
			return fmt.Errorf("sends the backend %s", name)
		}
		return nil
	}
}

// clientKeepsConnection checks that the latest response lets the client send another request.
func clientKeepsConnection(d *dialogue) error {
	if got, _ := d.gotAnswer(len(d.answers) - 1); final(got).last() ||
		d.client == http10 && !slices.Contains(final(got).fields.tokens("Connection"), "keep-alive") {
		return errors.New("ends the client's connection")
	}
	return nil
}

// clientSeesReason checks for a reason phrase, without which some clients cannot split the status line.
func clientSeesReason(d *dialogue) error {
	if got, _ := d.gotAnswer(len(d.answers) - 1); final(got).reason == "" {
		return errors.New("gives no reason phrase")
	}
	return nil
}

// backendGetsTE checks for the header without which gRPC servers refuse a call.
func backendGetsTE(d *dialogue) error {
	if !slices.Contains(d.latest().fields.tokens("TE"), "trailers") {
		return errors.New("drops TE")
	}
	return nil
}

// again readies the client for another request, for which HTTP/1.0 needs a new connection.
func again(d *dialogue) error {
	if d.client == http10 {
		return d.connect()
	}
	return nil
}

// nothingFollows gives a refused request that is still on its way the time to arrive.
func nothingFollows(d *dialogue) error {
	for wait := time.After(30 * time.Millisecond); ; {
		select {
		case tcp := <-d.port.accepted:
			d.accept(tcp)
		case <-wait:
			return d.await(func() error { return backendGotNoRequest(d) })
		}
	}
}
