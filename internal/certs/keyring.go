package certs

import (
	"crypto/tls"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/lbd/lbd/internal/model"
)

// Keyring holds the TLS settings of one service, and picks its certificate for each client.
// Each reload and each renewal makes a new one.
type Keyring struct {
	config *tls.Config
	pairs  []model.KeyPair
	// table supplies further certificates. It is nil if the service takes no routes from the cluster.
	table atomic.Pointer[model.RouteTable]
	// tickets is used only for its session ticket keys, which crypto/tls rotates. Each keyring of a service passes it on to the next.
	tickets *tls.Config
}

// NewKeyring returns the keyring for a service. frontProxy says whether one of the service's pools has identity: front-proxy.
//
// It resumes the TLS sessions of previous, which may be nil, only if both have the same client authentication
// settings. That is because a resumed session keeps the client certificate that it began with, or the lack of one.
func NewKeyring(server *model.ServerTLS, frontProxy bool, previous *Keyring) *Keyring {
	clientAuth := tls.VerifyClientCertIfGiven
	switch {
	case server.ClientCAs == nil:
		clientAuth = tls.NoClientCert
	case server.ClientAuth == model.ClientAuthRequire:
		clientAuth = tls.RequireAndVerifyClientCert
	case frontProxy:
		// The L7 tier verifies the certificate for each request, so that a bad one gets the apiserver's answer.
		clientAuth = tls.RequestClientCert
	}
	k := &Keyring{pairs: server.Certificates, tickets: &tls.Config{}}
	if previous != nil && previous.config.ClientAuth == clientAuth && previous.config.ClientCAs.Equal(server.ClientCAs) {
		k.tickets = previous.tickets
	}
	k.config = &tls.Config{
		MinVersion: tls.VersionTLS12, GetCertificate: k.choose, ClientAuth: clientAuth, ClientCAs: server.ClientCAs,
		WrapSession: k.tickets.EncryptTicket, UnwrapSession: k.tickets.DecryptTicket,
	}
	return k
}

// Config returns the settings for the L7 tier. A nil keyring gives nil, which means cleartext.
func (k *Keyring) Config() *tls.Config {
	if k == nil {
		return nil
	}
	return k.config
}

// UseTable makes a route table's certificates available to the next handshake.
func (k *Keyring) UseTable(table *model.RouteTable) { k.table.Store(table) }

// choose returns the certificate for a client. In order, it tries the service's certificate for the exact name, a wildcard one of
// the service, the route table's, and the service's first. If it returns nil, crypto/tls tells the client that the name is unknown.
func (k *Keyring) choose(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	var fitting *tls.Certificate
	for _, pair := range k.pairs {
		switch certificate := pair.Certificate; {
		case hello.SupportsCertificate(certificate) != nil:
		case slices.ContainsFunc(certificate.Leaf.DNSNames, func(name string) bool { return strings.EqualFold(name, hello.ServerName) }):
			return certificate, nil
		case fitting == nil:
			fitting = certificate
		}
	}
	if table := k.table.Load(); fitting == nil && table != nil {
		fitting = table.Certificate(hello.ServerName)
	}
	if fitting == nil && len(k.pairs) > 0 {
		fitting = k.pairs[0].Certificate
	}
	return fitting, nil
}
