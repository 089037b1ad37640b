package socket

import (
	"cmp"
	"net"
	"sync"

	"github.com/lbd/lbd/pkg/l7/internal/buffer"
)

// maxGathered bounds what a stalled connection holds beside its batch.
const maxGathered = 64 << 10

// records lies beneath TLS, which would make a system call for each record.
type records struct {
	net.Conn

	// mu is needed since TLS also writes as it reads.
	mu sync.Mutex
	// gathered is nil outside a batch.
	gathered []byte
	// err lasts, since a record may have been cut.
	err error
}

// ForTLS returns the connection on which to build c.Conn.
func (c *Conn) ForTLS() net.Conn {
	c.records = &records{Conn: c.Raw}
	return c.records
}

// WriteBatch is Write with few system calls, even under TLS.
func (c *Conn) WriteBatch(p []byte) error {
	if c.records == nil {
		_, err := c.Write(p)
		return err
	}
	c.records.begin(len(p))
	_, err := c.Write(p)
	return cmp.Or(c.records.end(), err)
}

func (r *records) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.gathered)+len(p) > cap(r.gathered) {
		r.flush()
	}
	switch {
	case r.err != nil:
		return 0, r.err
	case r.gathered == nil:
		return r.Conn.Write(p)
	}
	r.gathered = append(r.gathered, p...)
	return len(p), nil
}

func (r *records) begin(size int) {
	const overhead = 1 << 10 // for the records' headers and tags
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gathered = buffer.Get(min(size+overhead, maxGathered))
}

func (r *records) end() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flush()
	buffer.Put(r.gathered)
	r.gathered = nil
	return r.err
}

func (r *records) flush() {
	if len(r.gathered) > 0 {
		_, r.err = r.Conn.Write(r.gathered)
		r.gathered = r.gathered[:0]
	}
}
