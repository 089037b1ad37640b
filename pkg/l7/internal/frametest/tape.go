package frametest

import (
	"bytes"
	"io"
	"net"
)

// Tape is a fake connection. Reads return In, at most Piece bytes at a time, and writes go to Out.
type Tape struct {
	net.Conn
	In    []byte
	Piece int
	Out   bytes.Buffer
}

func (c *Tape) Read(p []byte) (int, error) {
	if len(c.In) == 0 {
		return 0, io.EOF
	}
	n := copy(p, c.In[:min(len(c.In), c.Piece)])
	c.In = c.In[n:]
	return n, nil
}

func (c *Tape) Write(p []byte) (int, error) { return c.Out.Write(p) }

// Close does nothing.
func (*Tape) Close() error { return nil }
