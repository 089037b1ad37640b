package certs

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/model"
)

func TestTicketKeysRotateAcrossReloads(t *testing.T) {
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	leaf, _ := x509.ParseCertificate(der)
	server := &model.ServerTLS{Certificates: []model.KeyPair{{Certificate: &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}}}}
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		k := NewKeyring(server, false, nil)
		ticket := ticketFrom(t, k, version)
		for day := range 8 {
			k = NewKeyring(server, false, k)
			k.tickets.Time = func() time.Time { return time.Now().Add(time.Duration(day) * 25 * time.Hour) }
			if session, _ := k.Config().UnwrapSession(ticket, tls.ConnectionState{}); (session != nil) != (day < 7) {
				t.Errorf("%s: after %d days, the ticket's key is known: %v", tls.VersionName(version), day, session != nil)
			}
		}
	}
}

// ticketFrom makes a handshake, and returns the session ticket that the client got.
func ticketFrom(t *testing.T, k *Keyring, version uint16) []byte {
	t.Helper()
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		defer far.Close()
		_, _ = tls.Server(far, k.Config()).Write([]byte{0}) // The client's read reports a failure.
	}()
	sessions := tls.NewLRUClientSessionCache(1)
	client := tls.Client(near, &tls.Config{ServerName: "a.test", InsecureSkipVerify: true, MaxVersion: version, ClientSessionCache: sessions})
	if _, err := client.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	session, _ := sessions.Get("a.test")
	ticket, _, err := session.ResumptionState()
	if err != nil {
		t.Fatal(err)
	}
	return ticket
}
