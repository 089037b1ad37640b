package l7

import (
	"os"
	"strings"

	"github.com/lbd/lbd/pkg/l7/internal/loop"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// prefaceLine is the part of HTTP/2's preface that no HTTP/1.1 request begins with.
const prefaceLine = "PRI * HTTP/2.0"

// sniffer receives a cleartext connection until its first bytes show which protocol it speaks.
type sniffer struct {
	client *client
	timer  *loop.Timer
}

func (c *client) sniff() {
	s := &sniffer{client: c}
	s.timer = c.worker.After(stream.GreetingTimeout, func() { s.Ended(os.ErrDeadlineExceeded) })
	c.sniffer = s
	c.socket.SetReceiver(s)
}

// Receive implements [socket.Receiver].
func (s *sniffer) Receive(p []byte) int {
	start := string(p[:min(len(p), len(prefaceLine))])
	if start != prefaceLine && strings.HasPrefix(prefaceLine, start) {
		return 0
	}
	c := s.client
	c.stopSniffing()
	c.startCodec(start == prefaceLine)
	return c.codec.Receive(p)
}

// Ended implements [socket.Receiver].
func (s *sniffer) Ended(err error) {
	s.client.worker.journal.greetingFailed(s.client, err)
	s.client.socket.Sever()
}

// Flushed implements [socket.Receiver].
func (s *sniffer) Flushed() {}

func (c *client) stopSniffing() {
	if c.sniffer != nil {
		c.sniffer.timer.Stop()
		c.sniffer = nil
	}
}
