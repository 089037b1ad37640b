package config

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"errors"
)

// KeyPair is a certificate with its key, and the files that they came from.
type KeyPair struct {
	CertFile, KeyFile string
	// Certificate has its Leaf set.
	Certificate *tls.Certificate
}

// readKeyPair is not ok if either value is absent or has been reported.
func readKeyPair(cert, key value) (pair KeyPair, ok bool) {
	certFile, certPEM, certOK := cert.file()
	keyFile, keyPEM, keyOK := key.file()
	if !certOK || !keyOK {
		return KeyPair{}, false
	}
	certificate, err := parseKeyPair(certPEM, keyPEM)
	if err != nil {
		cert.errorf("%v; name a PEM certificate in certFile and its unencrypted key in keyFile", err)
	}
	return KeyPair{CertFile: certFile, KeyFile: keyFile, Certificate: certificate}, err == nil
}

// Reread returns what the files hold now.
func (p KeyPair) Reread() (*tls.Certificate, error) {
	certPEM, err := readFile(p.CertFile)
	if err != nil {
		return nil, err
	}
	keyPEM, err := readFile(p.KeyFile)
	if err != nil {
		return nil, err
	}
	return parseKeyPair(certPEM, keyPEM)
}

func parseKeyPair(certPEM, keyPEM []byte) (*tls.Certificate, error) {
	if cutShort(certPEM) {
		return nil, errors.New("the certificate file ends in the middle of a PEM block")
	}
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	return &certificate, nil
}

// cutShort spots a half-written chain, of which [tls.X509KeyPair] would take the
// first certificates and say nothing.
func cutShort(text []byte) bool {
	for {
		block, rest := pem.Decode(text)
		if block == nil {
			return bytes.Contains(text, []byte("-----BEGIN"))
		}
		text = rest
	}
}
