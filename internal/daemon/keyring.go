package daemon

import (
	"crypto/tls"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

// keyring is the TLS of one service. Each reload and each renewal makes a new one.
type keyring struct {
	config *tls.Config
	pairs  []model.KeyPair
	// class has the certificates of its Ingresses, and is nil if it takes none.
	class atomic.Pointer[model.RouteTable]
	// tickets serves only to hold the keys of session tickets, which crypto/tls rotates in it.
	// It passes from one keyring of a service to the next.
	tickets *tls.Config
}

// newKeyrings returns those that follow the running ones.
func newKeyrings(cfg *config.Config, running map[string]*keyring) map[string]*keyring {
	keyrings := map[string]*keyring{}
	for _, s := range cfg.Services {
		if s.L7 != nil && s.L7.TLS != nil {
			keyrings[s.Name] = newKeyring(s.L7.TLS, clientAuthOf(cfg, s), running[s.Name])
		}
	}
	return keyrings
}

func clientAuthOf(cfg *config.Config, s model.Service) tls.ClientAuthType {
	switch {
	case s.L7.TLS.ClientCAs == nil:
		return tls.NoClientCert
	case s.L7.TLS.ClientAuth == model.ClientAuthRequire:
		return tls.RequireAndVerifyClientCert
	case slices.ContainsFunc(s.Pools(), func(name string) bool { return cfg.Pool(name).Identity == l7.FrontProxy }):
		// The L7 tier verifies it for each request, so a bad one gets the apiserver's answer.
		return tls.RequestClientCert
	}
	return tls.VerifyClientCertIfGiven
}

// newKeyring resumes the sessions of previous, which may be nil, unless it asks something else
// of clients. A resumed session keeps the certificate that it began with, or the lack of one.
func newKeyring(server *model.ServerTLS, clientAuth tls.ClientAuthType, previous *keyring) *keyring {
	k := &keyring{pairs: server.Certificates, tickets: &tls.Config{}}
	if previous != nil && previous.config.ClientAuth == clientAuth && previous.config.ClientCAs.Equal(server.ClientCAs) {
		k.tickets = previous.tickets
	}
	k.config = &tls.Config{
		MinVersion: tls.VersionTLS12, GetCertificate: k.choose, ClientAuth: clientAuth, ClientCAs: server.ClientCAs,
		WrapSession: k.tickets.EncryptTicket, UnwrapSession: k.tickets.DecryptTicket,
	}
	return k
}

// choose prefers a certificate that holds the very name to one with a wildcard,
// and either to a Secret's. It falls back on the first. If there is none, nil has
// the client told that its name is unknown.
func (k *keyring) choose(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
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
	if class := k.class.Load(); fitting == nil && class != nil {
		fitting = class.Certificate(hello.ServerName)
	}
	if fitting == nil && len(k.pairs) > 0 {
		fitting = k.pairs[0].Certificate
	}
	return fitting, nil
}
