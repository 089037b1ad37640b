package fleet

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
)

var errHalfEvent = errors.New("it ended in the middle of an event")

// body reports how a response ends, unless the client was the one to end it.
type body struct {
	io.ReadCloser
	ctx context.Context
	// events is nil unless the response is a watch.
	events framing
	ended  func(error)
	over   atomic.Bool
}

func newBody(ctx context.Context, r io.ReadCloser, events framing, ended func(error)) *body {
	return &body{ReadCloser: r, ctx: ctx, events: events, ended: ended}
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.events != nil {
		b.events.follow(p[:n])
	}
	if err == nil || abandoned(b.ctx) || b.over.Swap(true) {
		return n, err
	}
	switch {
	case !errors.Is(err, io.EOF):
		b.ended(err)
	case b.events != nil && b.events.midEvent():
		b.ended(errHalfEvent)
	default:
		b.ended(nil)
	}
	return n, err
}

func (b *body) Close() error {
	b.over.Store(true)
	return b.ReadCloser.Close()
}

// peek returns the beginning of a response's body, and leaves it to be read.
func peek(response *http.Response) []byte {
	const enough = 200
	buffered := bufio.NewReader(response.Body)
	response.Body = struct {
		io.Reader
		io.Closer
	}{buffered, response.Body}
	text, _ := buffered.Peek(enough) // A shorter body will do.
	return text
}

// framing knows where the events of a watch end. client-go drops half an event
// without reporting it.
type framing interface {
	follow([]byte)
	midEvent() bool
}

func framingOf(response *http.Response) framing {
	if strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
		return &prefixed{}
	}
	return &lines{}
}

// lines frames JSON.
type lines struct{ open bool }

func (l *lines) midEvent() bool { return l.open }

func (l *lines) follow(p []byte) {
	if len(p) > 0 {
		l.open = p[len(p)-1] != '\n'
	}
}

// prefixed frames protobuf: each event follows its length, in four bytes.
type prefixed struct{ prefixBytes, length, left int }

func (f *prefixed) midEvent() bool { return f.prefixBytes > 0 || f.left > 0 }

func (f *prefixed) follow(p []byte) {
	for len(p) > 0 {
		if f.left > 0 {
			n := min(f.left, len(p))
			f.left, p = f.left-n, p[n:]
			continue
		}
		f.prefixBytes, f.length, p = f.prefixBytes+1, f.length<<8|int(p[0]), p[1:]
		if f.prefixBytes == 4 {
			*f = prefixed{left: f.length}
		}
	}
}
