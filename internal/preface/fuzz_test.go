package preface

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
)

// recording is a connection that reads fixed text, and discards what is written.
type recording struct {
	net.Conn
	text io.Reader
}

func (r recording) Read(p []byte) (int, error) { return r.text.Read(p) }
func (recording) Write(p []byte) (int, error)  { return len(p), nil }

// nameByCryptoTLS returns the server name that a TLS server finds. ok is false if it refuses the ClientHello.
func nameByCryptoTLS(input string) (name string, ok bool) {
	_ = tls.Server(recording{text: strings.NewReader(input)}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		name, ok = hello.ServerName, true
		return nil, io.EOF
	}}).Handshake()
	return name, ok
}

// FuzzParser checks that the result does not depend on how the input is split, that the payload arrives whole, that a
// client's address survives being sent on, and that a TLS backend would find the server name that lbd has routed by.
func FuzzParser(f *testing.F) {
	hello := helloOf(f, &tls.Config{ServerName: "a.test", MaxVersion: tls.VersionTLS12})
	f.Add("PROXY TCP4 192.0.2.1 192.0.2.2 1000 443\r\n" + inRecords(hello, 50))
	f.Add("PROXY TCP6 2001:db8::1 ::ffff:192.0.2.2 1000 443\r\n")
	f.Add(v2Signature + "\x21\x11\x00\x11" + v2Addresses + "\x01\x00\x02h2GET")
	f.Add(inRecords(hello, 16<<10))
	f.Fuzz(func(t *testing.T, input string) {
		parts := Parts{ProxyHeader: !strings.HasPrefix(input, string(handshakeRecord)), ClientHello: true}
		found, _, err := parse(t, parts, input)
		if err != nil {
			return
		}
		if !strings.HasSuffix(input, string(found.Payload)) {
			t.Fatalf("the payload %q is not the end of the input", found.Payload)
		}
		for _, version := range []Version{V1, V2} {
			header := version.Header(found.Client, found.Server)
			if next, done, err := parse(t, Parts{ProxyHeader: true}, string(header)); !done || next.Client != found.Client || next.Server != found.Server {
				t.Errorf("%v to %v is sent as %q, which gives %+v, %v", found.Client, found.Server, header, next, err)
			}
		}
		if name, ok := nameByCryptoTLS(string(found.Payload)); ok && found.TLS && name != found.ServerName {
			t.Errorf("lbd finds the name %q, and crypto/tls %q", found.ServerName, name)
		}
	})
}
