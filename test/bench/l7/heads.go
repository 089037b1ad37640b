package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/lbd/lbd/test/internal/gauge"
)

// flood is a number of connections that each send the start of a head, and never its end.
type flood struct {
	name        string
	connections int
	start       func() []byte
}

var floods = []flood{
	{"1,000 HTTP/2 heads of 29 KB, each byte a field", 1000, unfinishedHTTP2Head},
	{"200 HTTP/1.1 heads of 1 MB", 200, func() []byte { return []byte("GET / HTTP/1.1\r\nHost: a\r\nLong: " + strings.Repeat("x", 1_000_000)) }},
	{"200 HTTP/1.1 heads of 1 MB in short lines", 200, manyLines},
	{"10,000 HTTP/2 heads of 60 KB", 10_000, mediumHTTP2Head},
	{"10,000 HTTP/1.1 heads of 60 KB", 10_000, mediumHTTP1Head},
}

// A medium head is just within what lbd allows each connection, whatever the others hold.
const mediumFields, mediumValueBytes = 60, 990

func mediumHTTP1Head() []byte {
	head := []byte("GET / HTTP/1.1\r\nHost: a\r\n")
	for i := range mediumFields {
		head = fmt.Appendf(head, "x-%d: %s\r\n", i, strings.Repeat("x", mediumValueBytes))
	}
	return head
}

func mediumHTTP2Head() []byte {
	const getSlashOverHTTP, authority = "\x82\x84\x86", "\x01\x01a"
	out := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(out, nil) // its writes go to memory, and cannot fail
	_ = framer.WriteSettings()
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(getSlashOverHTTP + authority)})
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for i := range mediumFields {
		// Huffman coding would lengthen this value, so it is sent as it is.
		_ = encoder.WriteField(hpack.HeaderField{Name: fmt.Sprint("x-", i), Value: strings.Repeat("~", mediumValueBytes), Sensitive: true})
	}
	const maxFrameBytes = 16 << 10
	for fragment := range slices.Chunk(block.Bytes(), maxFrameBytes) {
		_ = framer.WriteContinuation(1, false, fragment)
	}
	return out.Bytes()
}

func unfinishedHTTP2Head() []byte {
	const addToTable, newestEntry = "\x40\x01a\x00", "\xbe"
	half := strings.Repeat(newestEntry, 14_500)
	out := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(out, nil) // its writes go to memory, and cannot fail
	_ = framer.WriteSettings()
	_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: []byte(addToTable + half)})
	_ = framer.WriteContinuation(1, false, []byte(half))
	return out.Bytes()
}

func manyLines() []byte {
	head := []byte("GET / HTTP/1.1\r\nHost: a\r\n")
	for i := 0; len(head) < 1_000_000; i++ {
		head = fmt.Appendf(head, "%x:\r\n", i)
	}
	return head
}

// peakUnder returns the most resident bytes that a fresh lbd takes under the flood. It fails unless other
// clients are served meanwhile.
func (p plan) peakUnder(f flood) (peak int, err error) {
	if err := allowFiles(f.connections); err != nil {
		return 0, err
	}
	s, err := newSite(p)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, s.close()) }()
	ordinary := workload{wire: both(h2c), load: multiplexed, reply: small}
	backend, err := s.startBackend(h2c, small)
	if err != nil {
		return 0, err
	}
	px, err := s.startProxy(lbd, ordinary, backend.address)
	if err != nil {
		return 0, err
	}

	log.Printf("sending %s", f.name)
	start := f.start()
	for range f.connections {
		conn, err := net.DialTimeout("tcp", px.address.String(), patience)
		if err != nil {
			return 0, err
		}
		defer conn.Close()
		go func() { _, _ = conn.Write(start) }() // lbd may close the connection
	}
	// The flood is all in once lbd has nothing left to do.
	for busy := time.Second; busy > 10*time.Millisecond; {
		if _, err := s.send(ordinary, minRequests, px.address); err != nil {
			return 0, err
		}
		if busy, err = gauge.CPUDuring(px.Pid, func() error { time.Sleep(time.Second / 2); return nil }); err != nil {
			return 0, err
		}
	}
	return gauge.PeakResident(px.Pid)
}
