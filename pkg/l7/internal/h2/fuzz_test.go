package h2

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/lbd/lbd/pkg/l7/internal/frametest"
	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// auditor is a Peer that holds the codec to its contract. On a server it echoes the request.
type auditor struct {
	t            *testing.T
	echo         stream.Peer
	head         *stream.Head
	received     int64
	ended, reset bool
}

func (a *auditor) expect(head bool, fields stream.Fields) {
	if a.reset || a.ended || head != (a.head == nil) {
		a.t.Errorf("a call out of order, in state %+v", a)
	}
	for _, f := range fields {
		if f.Name == "" || f.Name != strings.ToLower(f.Name) || strings.ContainsAny(f.Name, ": \r\n\x00") ||
			strings.ContainsAny(f.Value, "\r\n\x00") || f.Name == "transfer-encoding" || f.Name == "connection" {
			a.t.Errorf("%v is not safe in HTTP/1.1", f)
		}
	}
}

func (a *auditor) advance(n int, end bool) {
	a.received, a.ended = a.received+int64(n), end
	length := a.head.Length
	if bodiless := a.head.Status == 204 || a.head.Status == 304; bodiless {
		length = 0
	}
	if length != stream.UnknownLength && (a.received > length || end && a.received < length) {
		a.t.Errorf("%d bytes came of %d", a.received, length)
	}
}

func (a *auditor) Headers(head *stream.Head, end bool) {
	a.expect(true, head.Fields)
	if head.Method != http.MethodConnect && strings.ContainsAny(head.Method+head.Authority+head.Target, " \r\n\x00") {
		a.t.Errorf("%+v is not safe in HTTP/1.1", head)
	}
	if !head.Interim() {
		a.head = head.Clone()
		a.advance(0, end)
		a.echo.Headers(&stream.Head{Status: 200}, end)
	}
}

func (a *auditor) Data(p []byte, end bool) int {
	a.expect(false, nil)
	a.advance(len(p), end)
	return a.echo.Data(p, end)
}

func (a *auditor) Trailers(fields stream.Fields) {
	a.expect(false, fields)
	a.advance(0, true)
	a.echo.Trailers(fields)
}

func (a *auditor) Credit(n int) { a.echo.Credit(n) }

func (a *auditor) Reset(stream.Failure) {
	if a.reset {
		a.t.Error("reset twice")
	}
	a.reset = true
}

// audit is the Handler of a server, and the Owner of a client.
type audit struct {
	t        *testing.T
	loop     *loop.Loop
	account  *loop.Account
	auditors []*auditor
	// withdraws is set for a client, which on closing drops its output if that holds an unsent request. The output may then
	// end within a frame, or lack the preface.
	withdraws bool
}

func newAudit(t *testing.T) *audit {
	l := loop.New(loop.NewBudget(loop.Allowance))
	return &audit{t: t, loop: l, account: l.NewAccount(nil)}
}

func (a *audit) Begin(client stream.Peer) stream.Peer {
	a.auditors = append(a.auditors, &auditor{t: a.t, echo: client})
	return a.auditors[len(a.auditors)-1]
}

func (a *audit) Ready(conn stream.Upstream) {
	for len(a.auditors) < 4 && conn.Available() {
		get := len(a.auditors)%2 == 0
		peer := a.Begin(stream.Nobody).(*auditor)
		up, err := conn.Open(peer, &stream.Head{Method: "POST", Target: "/", Account: a.account}, get)
		if peer.reset = err != nil; err == nil && !get {
			up.Data(make([]byte, 70_000), true)
		}
	}
}

func (a *audit) Closed(stream.Upstream, error) {}
func (a *audit) Refused(int, error)            {}

// conclude checks that every stream ended, and that the output is valid HTTP/2.
func (a *audit) conclude(out []byte) {
	if i := slices.IndexFunc(a.auditors, func(a *auditor) bool { return !a.ended && !a.reset }); i >= 0 {
		a.t.Errorf("stream %d was left open", i)
	}
	if a.account.Held() != 0 {
		a.t.Errorf("%d bytes were left charged", a.account.Held())
	}
	framer := http2.NewFramer(nil, bytes.NewReader(out))
	framer.SetMaxReadFrameSize(maxFrameLen)
	framer.ReadMetaHeaders = hpack.NewDecoder(tableSize, nil)
	for {
		if _, err := framer.ReadFrame(); errors.Is(err, io.EOF) || a.withdraws && errors.Is(err, io.ErrUnexpectedEOF) {
			return
		} else if err != nil {
			a.t.Fatalf("the output is invalid: %v, %v", err, framer.ErrorDetail())
		}
	}
}

// seed adds what a script sends after its SETTINGS.
func seed(f *testing.F, scripts ...func(p *frametest.Peer)) {
	for i, script := range scripts {
		var recording frametest.Tape
		p := frametest.New(f, &recording)
		_ = p.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(i%2) * initialWindow})
		script(p)
		f.Add(recording.Out.Bytes(), uint8(i*50))
	}
}

func control(p *frametest.Peer) {
	_ = p.WriteWindowUpdate(0, 100)
	_ = p.WriteWindowUpdate(3, 5)
	_ = p.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 100_000}, http2.Setting{ID: http2.SettingHeaderTableSize})
	_ = p.WritePing(false, [8]byte{})
	_ = p.WritePriority(3, http2.PriorityParam{StreamDep: 1})
	_ = p.WriteRawFrame(0x42, 0, 1, []byte("unknown"))
	_ = p.WriteRSTStream(1, http2.ErrCodeRefusedStream)
	_ = p.WriteGoAway(3, http2.ErrCodeNo, nil)
}

func FuzzServer(f *testing.F) {
	seed(f,
		func(p *frametest.Peer) {
			p.Post(1, "/", "content-length", "4", "te", "trailers")
			_ = p.WriteDataPadded(1, false, []byte("four"), make([]byte, 3))
			p.Head(1, true, "trailer", "1")
			_ = p.WriteWindowUpdate(1, 2)
			_ = p.WriteWindowUpdate(1, 2)
		},
		func(p *frametest.Peer) {
			block := p.Block(frametest.Request("GET", "/", "host", "example.com")...)
			_ = p.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block[:3], EndStream: true, PadLength: 2, Priority: http2.PriorityParam{Weight: 1}})
			_ = p.WriteContinuation(1, true, block[3:])
			p.Get(3, "/", "a", "b\r\n")
			p.Get(5, "/", "long", strings.Repeat("x", 1100))
		},
		func(p *frametest.Peer) {
			for _, id := range []uint32{1, 3, 5, 7, 9} {
				p.Post(id, "/")
				p.Body(id, id == 5, []byte("body"))
			}
			control(p)
			_ = p.WritePing(true, goAwayPing)
		})
	f.Fuzz(func(t *testing.T, in []byte, piece uint8) {
		a := newAudit(t)
		conn := &frametest.Tape{In: append([]byte(http2.ClientPreface), in...), Piece: 1 + 8*int(piece)}
		a.loop.Do(func() {
			server := NewServer(a.loop, adopt(t, a.loop, conn), a, stream.Limits{HeaderBytes: 1 << 10, Streams: 4, Account: a.account})
			if piece%4 == 0 {
				server.GoAway()
			}
		})
		a.loop.Wait()
		a.conclude(conn.Out.Bytes())
	})
}

func FuzzClient(f *testing.F) {
	seed(f,
		func(p *frametest.Peer) {
			p.Head(1, false, ":status", "103")
			p.Head(1, false, ":status", "200", "content-length", "4")
			p.Body(1, false, []byte("four"))
			p.Head(1, true, "grpc-status", "0")
		},
		func(p *frametest.Peer) {
			p.Head(3, true, ":status", "304", "content-length", "9")
			p.Head(5, false, ":status", "200", "connection", "close")
			p.Body(5, true, []byte("late"))
		},
		control)
	f.Fuzz(func(t *testing.T, in []byte, piece uint8) {
		a := newAudit(t)
		a.withdraws = true
		conn := &frametest.Tape{In: in, Piece: 1 + 8*int(piece)}
		a.loop.Do(func() { NewClient(a.loop, adopt(t, a.loop, conn), a, "http", "backend") })
		a.loop.Wait()
		a.conclude(bytes.TrimPrefix(conn.Out.Bytes(), []byte(http2.ClientPreface)))
	})
}
