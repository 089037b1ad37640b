package socket

import (
	"github.com/lbd/lbd/internal/descriptor/rawtcp"
)

// maxBatched is the most output of one connection that joins a batch. A larger write gains nothing from sharing its system call.
const maxBatched = 16 << 10

// batch writes the small outputs of many connections in one system call.
type batch struct {
	kernel rawtcp.Batch
	// writes holds the outputs, and conns the connection of each.
	writes []rawtcp.Write
	conns  []*Conn
}

// add takes the connection's output, if it suits a batch. The last output of a connection does not, since [Conn.write] sends
// it in one packet with the FIN.
func (b *batch) add(c *Conn) {
	s, isTCP := c.transport.(*tcpSocket)
	if !isTCP || !c.canWrite() || c.shutdown.write != unwanted || c.Buffered() > maxBatched {
		return
	}
	if output := c.nextOutput().Bytes(); len(output) > 0 {
		b.writes, b.conns = append(b.writes, rawtcp.Write{Socket: rawtcp.Socket(s.fd), Payload: output}), append(b.conns, c)
	}
}

// send empties the batch. Output that it does not write stays in its connection's buffer, for [Conn.flush].
func (b *batch) send() {
	for i, w := range b.kernel.Send(b.writes) {
		b.conns[i].wrote(w.N, w.Err)
	}
	clear(b.writes)
	clear(b.conns)
	b.writes, b.conns = b.writes[:0], b.conns[:0]
}
