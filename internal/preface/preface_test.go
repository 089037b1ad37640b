package preface

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

var (
	peer   = netip.MustParseAddrPort("10.0.0.2:40000")
	listen = netip.MustParseAddrPort("10.0.0.100:443")
)

const (
	v2Signature = "\r\n\r\n\x00\r\nQUIT\n"
	// v2Addresses is 192.0.2.1:1000 to 192.0.2.2:443.
	v2Addresses = "\xc0\x00\x02\x01\xc0\x00\x02\x02\x03\xe8\x01\xbb"
)

// parse feeds input whole and byte by byte, and checks that both give the same result. Its Payload includes what was not fed.
func parse(t *testing.T, parts Parts, input string) (found Preface, done bool, err error) {
	t.Helper()
	inPieces := func(size int) (*Parser, error) {
		p, rest := &Parser{Preface: Preface{Client: peer, Server: listen}, Awaited: parts}, []byte(input)
		for ; len(rest) > 0 && !p.Done(); rest = rest[min(size, len(rest)):] {
			if err := p.Feed(rest[:min(size, len(rest))]); err != nil {
				return p, err
			}
		}
		p.Payload = append(p.Payload, rest...)
		return p, nil
	}
	whole, err := inPieces(len(input))
	split, splitErr := inPieces(1)
	if !errors.Is(splitErr, err) || err == nil &&
		(whole.Done() != split.Done() || whole.Client != split.Client || whole.ServerName != split.ServerName || !bytes.Equal(whole.Payload, split.Payload)) {
		t.Fatalf("whole it gives %+v, %v; in single bytes %+v, %v", whole.Preface, err, split.Preface, splitErr)
	}
	return whole.Preface, whole.Done(), err
}

func TestAProxyHeaderNamesTheClient(t *testing.T) {
	for header, want := range map[string]string{
		"PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n":          "192.0.2.1:1000",
		"PROXY TCP6 2001:db8::1 2001:db8::2 1000 443\r\n":      "[2001:db8::1]:1000",
		"PROXY TCP6 ::ffff:192.0.2.1 2001:db8::2 1000 443\r\n": "192.0.2.1:1000",
		"PROXY UNKNOWN\r\n": peer.String(),
		"PROXY UNKNOWN 192.0.2.1 192.0.2.2 1000 443\r\n":                      peer.String(),
		v2Signature + "\x21\x11\x00\x0c" + v2Addresses:                        "192.0.2.1:1000",
		v2Signature + "\x21\x11\x00\x11" + v2Addresses + "\x01\x00\x02h2":     "192.0.2.1:1000",
		v2Signature + "\x20\x00\x00\x00":                                      peer.String(),
		v2Signature + "\x20\x11\x00\x0c" + v2Addresses:                        peer.String(),
		v2Signature + "\x21\x31\x00\xd8" + strings.Repeat("/run/lbd\x00", 24): peer.String(),
	} {
		found, done, err := parse(t, Parts{ProxyHeader: true}, header+"GET /\r\n")
		if err != nil || !done || found.Client.String() != want || string(found.Payload) != "GET /\r\n" {
			t.Errorf("%q gives %v and %q, %v; want %s", header, found.Client, found.Payload, err, want)
		}
	}
}

func TestABadProxyHeaderIsRefusedWithoutWaiting(t *testing.T) {
	for _, input := range []string{
		"G", "PROXI", "\r\n\r\nGET", "PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\n", "PROXY TCP4 192.0.2.1 192.0.2.2 1000 65536\r\n",
		"PROXY TCP4 2001:db8::1 192.0.2.2 1000 443\r\n", "PROXY TCP6 fe80::1%x ::1 1 1\r\n", "PROXY " + strings.Repeat("x", maxV1Bytes),
		v2Signature + "\x31\x11\x00\x0c" + v2Addresses, v2Signature + "\x21\x11\x00\x04four", v2Signature + "\x21\x11\xff\xff",
	} {
		if _, _, err := parse(t, Parts{ProxyHeader: true}, input); !errors.Is(err, ErrProxyHeader) {
			t.Errorf("%q gives %v", input, err)
		}
	}
}

func TestHeadersAreWrittenAsTheProtocolSays(t *testing.T) {
	client, server := netip.MustParseAddrPort("192.0.2.1:1000"), netip.MustParseAddrPort("192.0.2.2:443")
	for want, got := range map[string][]byte{
		"PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n":  V1.Header(client, server),
		"PROXY TCP6 ::ffff:192.0.2.1 ::1 1000 443\r\n": V1.Header(client, netip.MustParseAddrPort("[::1]:443")),
		"PROXY UNKNOWN\r\n":                            V1.Header(netip.AddrPort{}, server),
		v2Signature + "\x21\x11\x00\x0c" + v2Addresses: V2.Header(client, server),
		v2Signature + "\x20\x00\x00\x00":               V2.OwnHeader(nil),
		"":                                             Version("none").Header(client, server),
	} {
		if string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// helloOf returns the ClientHello message that crypto/tls sends, without the headers of its records.
func helloOf(t testing.TB, config *tls.Config) (message []byte) {
	t.Helper()
	client, server := net.Pipe()
	defer server.Close()
	config.InsecureSkipVerify = true
	go func() { _ = tls.Client(client, config).Handshake() }()
	for len(message) == 0 || len(message) < int(binary.BigEndian.Uint32(message)&0xffffff)+messageHeaderBytes {
		header := make([]byte, recordHeaderBytes)
		_, headerErr := io.ReadFull(server, header)
		content := make([]byte, binary.BigEndian.Uint16(header[3:]))
		if _, err := io.ReadFull(server, content); err != nil || headerErr != nil {
			t.Fatal(headerErr, err)
		}
		message = append(message, content...)
	}
	return message
}

func inRecords(message []byte, size int) string {
	var all []byte
	for content := range slices.Chunk(message, size) {
		all = append(binary.BigEndian.AppendUint16(append(all, 22, 3, 1), uint16(len(content))), content...)
	}
	return string(all)
}

func TestTheServerNameIsFoundHoweverTheHelloIsSplit(t *testing.T) {
	postQuantum := helloOf(t, &tls.Config{ServerName: "Api.Example.com", CurvePreferences: []tls.CurveID{tls.X25519MLKEM768}})
	huge := helloOf(t, &tls.Config{ServerName: "Api.Example.com", NextProtos: slices.Repeat([]string{strings.Repeat("p", 200)}, 200)})
	if len(postQuantum) < 1200 || len(huge) < 40_000 {
		t.Fatalf("the hellos have only %d and %d bytes", len(postQuantum), len(huge))
	}
	for _, hello := range []string{inRecords(postQuantum, 16<<10), inRecords(postQuantum, 100), inRecords(postQuantum, 1), inRecords(huge, 16<<10)} {
		found, done, err := parse(t, Parts{true, true}, "PROXY UNKNOWN\r\n"+hello+"early data")
		if err != nil || !done || !found.TLS || found.ServerName != "Api.Example.com" || string(found.Payload) != hello+"early data" {
			t.Errorf("a hello of %d bytes gives %q and %d bytes, %v", len(hello), found.ServerName, len(found.Payload), err)
		}
		if _, done, err := parse(t, Parts{ClientHello: true}, hello[:len(hello)-1]); done || err != nil {
			t.Errorf("without its last byte, done is %v and the error %v", done, err)
		}
	}
}

func TestSomeClientsSendNoName(t *testing.T) {
	withoutExtensions := "\x01\x00\x00\x29\x03\x01" + strings.Repeat("r", randomBytes) + "\x00\x00\x02\x00\x2f\x01\x00"
	for input, isTLS := range map[string]bool{
		inRecords(helloOf(t, &tls.Config{}), 16<<10): true, inRecords([]byte(withoutExtensions), 100): true, "G": false, "\x16\x00": false,
	} {
		if found, done, err := parse(t, Parts{ClientHello: true}, input); err != nil || !done || found.TLS != isTLS || found.ServerName != "" {
			t.Errorf("%.20q gives %+v, %v", input, found, err)
		}
	}
}

func TestABadHelloIsRefusedWithoutWaiting(t *testing.T) {
	for name, input := range map[string]string{
		"an empty record":   "\x16\x03\x01\x00\x00",
		"another message":   inRecords([]byte("\x02\x00\x01\x00"), 4),
		"an alert within":   inRecords([]byte("\x01\x00\x01\x00"), 4) + UnrecognizedName,
		"a short body":      inRecords([]byte("\x01\x00\x00\x02\x03\x03"), 100),
		"too long a length": inRecords([]byte("\x01\x01\x00\x00"), 4),
		"too many records":  inRecords(append([]byte("\x01\x00\xf0\x00"), make([]byte, maxHelloBytes/6)...), 1),
	} {
		if _, _, err := parse(t, Parts{ClientHello: true}, input); !errors.Is(err, ErrClientHello) {
			t.Errorf("%s gives %v", name, err)
		}
	}
}
