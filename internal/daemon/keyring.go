package daemon

import (
	"bytes"
	"context"
	"crypto/tls"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/ingress"
	"github.com/lbd/lbd/pkg/l7"
)

// renewalCheck is the time between looks at the certificates' files. Unlike
// inotify, looking sees through the links that Kubernetes and certbot swap.
const renewalCheck = time.Second

// keyring is the TLS of one service, whose certificates follow their files.
type keyring struct {
	config *tls.Config
	pairs  []*followedPair
	// class has the certificates of its Ingresses, and is nil if it takes none.
	class atomic.Pointer[ingress.Class]
}

// followedPair is one certificate of a keyring.
type followedPair struct {
	files   config.KeyPair
	current atomic.Pointer[tls.Certificate]
	// seen is how the files were when they last held a good pair.
	seen [2]os.FileInfo
	// trouble is why they have held none since.
	trouble string
}

func newKeyrings(cfg *config.Config) map[string]*keyring {
	keyrings := map[string]*keyring{}
	for _, s := range cfg.Services {
		if s.L7 != nil && s.L7.TLS != nil {
			k := newKeyring(s.L7.TLS)
			if slices.ContainsFunc(s.Pools(), func(name string) bool { return cfg.Pool(name).Identity == l7.FrontProxy }) {
				// The L7 tier verifies it for each request, so a bad one gets the apiserver's answer.
				k.config.ClientAuth = tls.RequestClientCert
			}
			keyrings[s.Name] = k
		}
	}
	return keyrings
}

func newKeyring(server *config.ServerTLS) *keyring {
	k := &keyring{}
	k.config = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: k.choose, ClientCAs: server.ClientCAs}
	if server.ClientCAs != nil {
		k.config.ClientAuth = tls.VerifyClientCertIfGiven
	}
	for _, files := range server.Certificates {
		pair := &followedPair{files: files}
		pair.current.Store(files.Certificate)
		k.pairs = append(k.pairs, pair)
	}
	return k
}

// choose prefers a certificate that holds the very name to one with a wildcard,
// and either to a Secret's. It falls back on the first. If there is none, nil has
// the client told that its name is unknown.
func (k *keyring) choose(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	var fitting *tls.Certificate
	for _, pair := range k.pairs {
		switch certificate := pair.current.Load(); {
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
		fitting = k.pairs[0].current.Load()
	}
	return fitting, nil
}

// followKeyrings keeps the certificates of the config in force up to date, until
// ctx ends. It reads files outside the lock, so a slow disk delays no decision.
func (c *controller) followKeyrings(ctx context.Context) {
	ticker := time.NewTicker(renewalCheck)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		c.mu.Lock()
		keyrings := c.keyrings
		c.mu.Unlock()
		for service, k := range keyrings {
			for _, pair := range k.pairs {
				pair.refresh(c.log, service)
			}
		}
	}
}

// refresh keeps the certificate in use until the files hold another whole pair.
func (p *followedPair) refresh(log *slog.Logger, service string) {
	var found [2]os.FileInfo
	for i, path := range []string{p.files.CertFile, p.files.KeyFile} {
		found[i], _ = os.Stat(path) // reading the file says what is wrong
	}
	if p.trouble == "" && unchanged(p.seen[0], found[0]) && unchanged(p.seen[1], found[1]) {
		return
	}
	log = log.With("service", service, "file", p.files.CertFile)
	next, err := p.files.Reread()
	if err != nil {
		if p.trouble != err.Error() {
			log.Warn("cannot use the changed certificate; the old one stays until its files hold a matching pair", "error", err)
		}
		p.trouble = err.Error()
		return
	}
	p.seen, p.trouble = found, ""
	if old := p.current.Swap(next); !slices.EqualFunc(old.Certificate, next.Certificate, bytes.Equal) {
		log.Info("serving a new certificate", "expires", next.Leaf.NotAfter)
	}
}

func unchanged(a, b os.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
