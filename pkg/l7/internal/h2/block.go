package h2

import (
	"strconv"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	// A header block may be split into freeFragments frames, plus one for every bytesPerFragment of its size.
	freeFragments    = 64
	bytesPerFragment = 4 << 10
	// keptFields is the largest number of fields whose slice a connection keeps between blocks.
	keptFields = 256
)

var errSlowHead = protocolError{http2.ErrCodeEnhanceYourCalm, "a header block took too long"}

// headerBlock is a HEADERS frame with its CONTINUATIONs.
type headerBlock struct {
	limit int // the maximum size

	id            uint32
	end           bool // END_STREAM
	selfDependent bool

	// open means that more fragments are to come. They are buffered in encoded until the last arrives, because
	// decoding can make them take forty times the memory.
	open    bool
	encoded loop.Queue
	frames  int
	// timer closes a client's connection if a block stays unfinished for too long.
	timer   *loop.Timer
	account *loop.Account

	// fields holds the decoded fields, and is reused for the next block. No more are added once size exceeds limit.
	fields stream.Fields
	size   int
	// validFrom is the position in fields from which all have a valid name and value. No pseudo-header has a valid name.
	validFrom int
	// lent is the response head that is passed to [stream.Peer.Headers]. It shares the fields slice, so it is valid only
	// during that call.
	lent stream.Head
}

func (b *headerBlock) tooLarge() bool { return b.size > b.limit }

func (c *conn) beginBlock(header http2.FrameHeader, selfDependent bool) {
	b := &c.block
	b.id, b.end, b.selfDependent = header.StreamID, header.Flags.Has(http2.FlagHeadersEndStream), selfDependent
	b.size, b.frames, b.validFrom = 0, 0, 0
}

// add appends a decoded field. An oversized block is still decoded, with its fields discarded.
// That keeps the connection's dynamic table in sync, so only the block's own stream has to fail.
func (b *headerBlock) add(e *entry, sensitive bool) {
	if b.tooLarge() {
		return
	}
	if b.size += e.size(); b.tooLarge() {
		return
	}
	b.fields = append(b.fields, stream.Field{})
	f := &b.fields[len(b.fields)-1] // Filling the field in place saves a copy.
	f.Name, f.Value, f.Sensitive = e.name, e.value, sensitive
	if !e.validName || !e.validValue {
		b.validFrom = len(b.fields)
	}
}

func (c *conn) receiveFragment(fragment []byte, last bool) error {
	b := &c.block
	b.open = !last
	b.frames++
	if encoded := b.encoded.Len() + len(fragment); encoded > 2*b.limit+4*maxFrameLen || b.frames > freeFragments+encoded/bytesPerFragment {
		return protocolError{http2.ErrCodeEnhanceYourCalm, "a header block goes on too long"}
	}
	if b.open || b.encoded.Len() > 0 {
		b.encoded.Append(fragment)
		fragment = b.encoded.Bytes()
	}
	if b.open {
		return nil
	}

	defer b.forget()
	err := c.decoder.decode(fragment, b)
	b.encoded.Clear()
	if err != nil {
		return protocolError{http2.ErrCodeCompression, err.Error()}
	}
	c.emptyFrames, c.pings = 0, 0
	if s := c.streams[b.id]; s != nil && s.receivedHead {
		s.receiveTrailers(b)
		return nil
	}
	return c.role.receiveHead(b)
}

// forget clears the decoded fields once the block has been handled. It keeps a small slice for the next block.
func (b *headerBlock) forget() {
	clear(b.fields)
	b.lent.Fields = nil
	b.fields = b.fields[:0]
	if cap(b.fields) > keptFields {
		b.fields = nil
	}
}

func (b *headerBlock) startTimer(timer *loop.Timer) {
	b.timer = timer
	b.account.SetUnfinished(true)
}

func (b *headerBlock) stopTimer() {
	b.account.SetUnfinished(false)
	b.timer.Stop()
	b.timer = nil
}

// abandon frees a block whose connection has ended.
func (b *headerBlock) abandon() {
	b.stopTimer()
	b.encoded.Clear()
}

// statusTexts holds each status code in decimal, which saves an allocation for each response.
var statusTexts = func() (texts [1000]string) {
	for status := range texts {
		texts[status] = strconv.Itoa(status)
	}
	return texts
}()

// encode adds a pseudo-header to the next block that is sent.
func (c *conn) encode(name, value string) {
	c.encoder.write(name, value, false)
}

func (c *conn) sendBlock(id uint32, fields stream.Fields, end bool) {
	for i := range fields {
		if f := &fields[i]; f.Slot == stream.NoSlot {
			c.encoder.write(f.Name, f.Value, f.Sensitive)
		}
	}
	c.writeBlock(id, c.encoder.finish(), end)
	c.emptyFrames = 0
}
