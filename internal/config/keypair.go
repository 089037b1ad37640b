package config

import (
	"crypto/tls"

	"github.com/lbd/lbd/internal/certs"
)

// KeyPair is a certificate with its key, and the files that they came from.
type KeyPair struct {
	CertFile, KeyFile string
	// Certificate has its Leaf set.
	Certificate *tls.Certificate
}

// readKeyPair is not ok if either value is absent or has been reported.
func readKeyPair(kind certs.Kind, cert, key value) (pair KeyPair, ok bool) {
	source := certs.Source{Kind: kind, File: cert.filePath(""), KeyFile: key.filePath("")}
	entry := cert.loaded(source)
	if entry == nil {
		certPEM, certOK := cert.read(source.File)
		keyPEM, keyOK := key.read(source.KeyFile)
		if !certOK || !keyOK {
			return KeyPair{}, false
		}
		parsed, err := certs.ParsePair(source, certPEM, keyPEM)
		if err != nil {
			cert.errorf("%v; name a PEM certificate in certFile and its unencrypted key in keyFile", err)
			return KeyPair{}, false
		}
		entry = cert.r.remember(parsed)
	}
	return KeyPair{CertFile: source.File, KeyFile: source.KeyFile, Certificate: entry.Pair}, true
}
