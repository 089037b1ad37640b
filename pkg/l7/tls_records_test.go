package l7_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"os"
	"regexp"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// recordType is that of RFC 8446, section 5.1.
type recordType byte

const handshakeRecord, dataRecord recordType = 22, 23

// recordWriter shakes hands, and returns a function that sends any TLS 1.3 record, as crypto/tls would not.
func recordWriter(t *testing.T, conn net.Conn) func(recordType, []byte) {
	var keys bytes.Buffer
	_, config := h2TLS.tlsConfigs()
	config.KeyLogWriter, config.ServerName, config.NextProtos = &keys, "example.com", []string{http2.NextProtoTLS}
	secure := tls.Client(conn, config)
	must(t, secure.Handshake())
	equal(t, "cipher", secure.ConnectionState().CipherSuite, tls.TLS_AES_128_GCM_SHA256)

	secret, err := hex.DecodeString(regexp.MustCompile(`CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)`).FindStringSubmatch(keys.String())[1])
	must(t, err)
	derive := func(label string, length byte) []byte {
		key, err := hkdf.Expand(sha256.New, secret, string([]byte{0, length, byte(len(label))})+label+"\x00", int(length))
		must(t, err)
		return key
	}
	block, err := aes.NewCipher(derive("tls13 key", 16))
	must(t, err)
	aead, err := cipher.NewGCM(block)
	must(t, err)

	var sequence byte
	return func(kind recordType, content []byte) {
		header := binary.BigEndian.AppendUint16([]byte{byte(dataRecord), 3, 3}, uint16(len(content)+1+aead.Overhead()))
		nonce := derive("tls13 iv", 12)
		nonce[len(nonce)-1] ^= sequence
		sequence++
		_, _ = conn.Write(aead.Seal(bytes.Clone(header), nonce, append(content, byte(kind)), header)) // the proxy may have closed
	}
}

func TestATLSMessageThatNeverEndsClosesItsConnection(t *testing.T) {
	conn := start(t, h2TLS, namedPool(t, "p", 1)).dialRaw("")
	send := recordWriter(t, conn)
	send(dataRecord, []byte(http2.ClientPreface+"\x00\x00\x00\x04\x00\x00\x00\x00\x00"))
	const certificateOf256KiB = "\x0b\x04\x00\x00"
	for range 15 {
		send(handshakeRecord, append([]byte(certificateOf256KiB), make([]byte, 16000)...))
	}
	must(t, conn.SetDeadline(time.Now().Add(frametest.Patience)))
	if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection stays open")
	}
}
