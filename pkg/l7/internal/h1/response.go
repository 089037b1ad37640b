package h1

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	// continueWait is how long a backend has to answer "Expect: 100-continue". The
	// first read of the body then says 100 in its place.
	continueWait = time.Second
	// uploadWait is how long a finished response waits for the rest of its request,
	// which is thrown away, so that the connection can be used again.
	uploadWait = 100 * time.Millisecond
	// uploadIdle is how long an upload may stand still after a response that accepts it.
	uploadIdle = 5 * time.Second
)

var (
	errGone        = errors.New("the client has gone")
	errRequestLine = errors.New("the request line is not understood")
	errUploadIdle  = errors.New("the upload stood still after its response had ended")
)

func gone(cause error) stream.Failure {
	return stream.Failure{Code: http2.ErrCodeCancel, Err: cause}
}

// response is a client's request while it is being answered.
type response struct {
	bridge
	server  *Server
	writer  http.ResponseWriter
	control *http.ResponseController
	request *http.Request
	head    *stream.Head

	// proceed is closed when the body may be read, and uploaded when that has stopped.
	proceed, uploaded chan struct{}
	proceedOnce       sync.Once
	// whole means that the peer has had the end of the request.
	whole bool
}

func (s *Server) serveRequest(w http.ResponseWriter, request *http.Request) {
	s.conn.meter.Stop()
	head := requestHead(request)
	switch {
	case request.ProtoMajor != 1 || head.Target == "":
		s.refuse(w, http.StatusBadRequest, errRequestLine)
		return
	case head.Fields.Size() > s.limits.HeaderBytes:
		s.refuse(w, http.StatusRequestHeaderFieldsTooLarge, stream.ErrHeadOverLimit)
		return
	}

	r := &response{server: s, writer: w, control: http.NewResponseController(w), request: request, head: head}
	r.init(s.loop, s.conn.Conn, s.limits.Account)
	r.whole = request.ContentLength == 0 && head.Upgrade == ""
	s.loop.Do(func() {
		s.current, r.peer = r, s.handler.Begin(r)
		r.peer.Headers(head, r.whole)
	})
	if request.ContentLength != 0 {
		r.startUpload()
	}

	stop := context.AfterFunc(request.Context(), func() { s.loop.Do(func() { r.Fail(gone(errGone)) }) })
	err := r.respond(stop)
	stop()
	r.finish(err)
	if err == nil {
		return
	}
	if !request.ProtoAtLeast(1, 1) {
		s.conn.Abort() // a plain close would end the body
	}
	panic(http.ErrAbortHandler) // net/http's way to leave a response unfinished
}

func (s *Server) refuse(w http.ResponseWriter, status int, cause error) {
	s.loop.Do(func() { s.handler.Refused(status, cause) })
	http.Error(w, "lbd: "+cause.Error(), status)
}

func requestHead(r *http.Request) *stream.Head {
	head := &stream.Head{Method: r.Method, Authority: r.Host, Target: originForm(r), Fields: fieldsOf(r.Header, r.Trailer)}
	head.Length = lengthOf(head.Fields)
	if httpguts.HeaderValuesContainsToken(r.Header["Te"], "trailers") {
		head.Fields = append(head.Fields, stream.Field{Name: "te", Value: "trailers"})
	}
	if r.ContentLength == 0 && r.ProtoAtLeast(1, 1) {
		head.Upgrade = upgradeOf(r.Header)
	}
	return head
}

// originForm returns the target as it was sent, less any scheme and host.
func originForm(r *http.Request) string {
	target := r.RequestURI
	if strings.HasPrefix(target, "/") || r.Method == http.MethodConnect || target == "*" && r.Method == http.MethodOptions {
		return target
	}
	_, rest, absolute := strings.Cut(target, "://")
	if !absolute || r.URL.Host == "" {
		return ""
	}
	if i := strings.IndexAny(rest, "/?"); i >= 0 {
		return "/" + strings.TrimPrefix(rest[i:], "/")
	}
	return "/"
}

func (r *response) startUpload() {
	_ = r.control.EnableFullDuplex() // HTTP/1.1 always can
	r.proceed, r.uploaded = make(chan struct{}), make(chan struct{})
	go func() {
		defer close(r.uploaded)
		if r.request.Header.Get("Expect") != "" && r.request.ProtoAtLeast(1, 1) {
			select {
			case <-r.proceed:
			case <-time.After(continueWait):
			}
		}
		err := r.receive(r.request.Body, func(p []byte) {
			r.whole = true
			r.changed.Broadcast()
			r.passLast(p, fieldsOf(r.request.Trailer, nil))
		})
		if err != nil {
			r.server.conn.stopReading()
			r.loop.Do(func() { r.Fail(gone(err)) })
		}
	}()
}

func (r *response) allowUpload() {
	if r.proceed != nil {
		r.proceedOnce.Do(func() { close(r.proceed) })
	}
}

// respond writes the whole response, or returns why it could not. unwatch stops
// the request's context from ending the stream.
func (r *response) respond(unwatch func() bool) error {
	for {
		head := r.nextHead()
		switch {
		case head == nil:
			return errReset
		case head.Status == http.StatusSwitchingProtocols:
			unwatch()
			return r.tunnel(head)
		case !head.Interim():
			return r.writeFinal(head)
		case r.request.ProtoAtLeast(1, 1):
			r.setHeader(head.Fields)
			r.writer.WriteHeader(head.Status)
			clear(r.writer.Header())
			if head.Status == http.StatusContinue {
				r.allowUpload()
			}
		}
	}
}

func (r *response) nextHead() (head *stream.Head) {
	r.loop.Lock()
	defer r.loop.Unlock()
	for len(r.heads) == 0 && !r.reset {
		r.changed.Wait()
	}
	if len(r.heads) > 0 {
		head, r.heads = r.heads[0], r.heads[1:]
	}
	return head
}

func (r *response) setHeader(fields stream.Fields) {
	for _, field := range fields {
		r.writer.Header().Add(field.Name, field.Value)
	}
}

func (r *response) writeFinal(head *stream.Head) error {
	header := r.writer.Header()
	header["Date"], header["Content-Type"] = nil, nil // or net/http would make them up
	r.setHeader(head.Fields)
	r.loop.Do(func() {
		if r.mayTrail(head) {
			header.Del("Content-Length") // only a chunked body can have trailers
		}
		if r.head.Upgrade != "" {
			r.whole = true
			r.pass(nil, true)
		}
		if r.server.leaving || !r.whole && !accepts(head) {
			header.Set("Connection", "close")
		}
	})
	r.writer.WriteHeader(head.Status)
	r.allowUpload()

	if err := r.send(responseSink{r}); err != nil {
		return err
	}
	if accepts(head) {
		r.awaitUpload()
	}
	if len(r.trailers) == 0 {
		return nil
	}
	if err := r.control.Flush(); err != nil { // or net/http would add a length
		return err
	}
	clear(header)
	for _, field := range r.trailers {
		if allowedTrailer(field) {
			header.Add(http.TrailerPrefix+http.CanonicalHeaderKey(field.Name), field.Value)
		}
	}
	return nil
}

// awaitUpload lets the request go on after its response, until the backend stops it.
func (r *response) awaitUpload() {
	var uploading bool
	r.loop.Do(func() { uploading = !r.whole && !r.reset })
	if !uploading || r.control.Flush() != nil {
		return
	}
	r.loop.Do(func() {
		for !r.whole && !r.reset {
			idle := r.loop.After(uploadIdle, func() { r.Fail(gone(errUploadIdle)) })
			r.changed.Wait()
			idle.Stop()
		}
	})
}

// mayTrail reports whether trailers are worth more than the content-length.
func (r *response) mayTrail(head *stream.Head) bool {
	if r.ended {
		return len(r.trailers) > 0
	}
	return head.Framed && (head.Fields.Get("trailer") != "" || r.head.Fields.Get("te") != "")
}

type responseSink struct{ *response }

func (s responseSink) Write(p []byte) (int, error) { return s.writer.Write(p) }
func (s responseSink) Flush() error                { return s.control.Flush() }

// tunnel carries bytes both ways, and passes each side's half-close on.
func (r *response) tunnel(head *stream.Head) error {
	conn, buffered, err := r.control.Hijack()
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := writeSwitch(buffered.Writer, head); err != nil {
		return err
	}

	var upload sync.WaitGroup
	defer upload.Wait()
	upload.Go(func() {
		early := io.LimitReader(buffered, int64(buffered.Reader.Buffered()))
		err := r.receive(io.MultiReader(early, conn), func(p []byte) {
			r.whole = true
			r.changed.Broadcast()
			r.pass(p, true)
		})
		if err != nil {
			r.loop.Do(func() { r.Fail(gone(err)) })
		}
	})
	if err = r.send(direct{conn}); err == nil {
		err = r.socket.CloseWrite()
	}
	r.loop.Do(func() {
		if err != nil {
			r.Fail(gone(err))
		}
		for !r.whole && !r.reset {
			r.changed.Wait()
		}
	})
	r.server.conn.stopReading()
	return err
}

// finish ends the stream, and returns once nothing reads the request any more.
func (r *response) finish(err error) {
	var whole bool
	r.loop.Do(func() {
		whole, r.server.current = r.whole, nil
		r.Fail(gone(err)) // nobody listens if all went well
	})
	if r.uploaded == nil {
		return
	}
	r.allowUpload()
	if !whole && err == nil {
		_ = r.control.Flush()
	}
	select {
	case <-r.uploaded:
	case <-time.After(uploadWait):
		r.server.conn.stopReading()
		<-r.uploaded
	}
}
