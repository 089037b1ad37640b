package main

import (
	"bufio"
	"bytes"
	"net"
	"slices"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// peer is either end of an HTTP/2 connection, frame by frame. With net/http,
// each idle stream would cost this process several goroutines.
type peer struct {
	net.Conn
	*http2.Framer
	in      *bufio.Reader
	out     *bufio.Writer
	block   bytes.Buffer
	encoder *hpack.Encoder
}

func newPeer(conn net.Conn) *peer {
	const defaultTableSize = 4096
	p := &peer{Conn: conn, in: bufio.NewReader(conn), out: bufio.NewWriter(conn)}
	p.Framer = http2.NewFramer(p.out, p.in)
	p.ReadMetaHeaders = hpack.NewDecoder(defaultTableSize, nil)
	p.encoder = hpack.NewEncoder(&p.block)
	return p
}

// writeHeaders takes names and values in turn.
func (p *peer) writeHeaders(stream uint32, end bool, fields ...string) error {
	p.block.Reset()
	for field := range slices.Chunk(fields, 2) {
		if err := p.encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}); err != nil {
			return err
		}
	}
	return p.WriteHeaders(http2.HeadersFrameParam{StreamID: stream, BlockFragment: p.block.Bytes(), EndHeaders: true, EndStream: end})
}

// acknowledge answers SETTINGS and PING.
func (p *peer) acknowledge(frame http2.Frame) error {
	switch frame := frame.(type) {
	case *http2.SettingsFrame:
		if !frame.IsAck() {
			return p.WriteSettingsAck()
		}
	case *http2.PingFrame:
		if !frame.IsAck() {
			return p.WritePing(true, frame.Data)
		}
	}
	return nil
}
