package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
)

// readTLS reads a pool's tls key, and returns nil without one.
func readTLS(v value) *tls.Config {
	if !v.present() {
		return nil
	}
	m := v.section()
	defer m.close()

	m.refuse("certFile", "keyFile")
	config := &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: readRoots(m.get("caFile"))}
	config.ServerName, _ = m.get("serverName").scalar()
	config.InsecureSkipVerify = m.get("insecureSkipVerify").boolean()
	return config
}

// readRoots returns nil, which stands for the system's roots, without a file.
func readRoots(v value) *x509.CertPool {
	data, ok := v.fileContent()
	if !ok {
		return nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(data) {
		v.errorf(`the file holds no certificate; name one in PEM form, with "-----BEGIN CERTIFICATE-----"`)
	}
	return roots
}

// addClientCertificate gives config the probes' certificate, if there is one.
func addClientCertificate(config *tls.Config, cert, key value) {
	switch {
	case !cert.present() && !key.present():
		return
	case !cert.present() || !key.present():
		cert.or(key).errorf("certFile and keyFile go together; add the other")
		return
	case config == nil:
		cert.errorf("a client certificate needs TLS; add a tls key to the pool")
		return
	}
	certPEM, certOK := cert.fileContent()
	keyPEM, keyOK := key.fileContent()
	if !certOK || !keyOK {
		return
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		cert.errorf("%v; name a PEM certificate in certFile and its unencrypted key in keyFile", err)
		return
	}
	config.Certificates = []tls.Certificate{pair}
}

// fileContent reads the file that v names. It is not ok if v is absent or has
// been reported.
func (v value) fileContent() (data []byte, ok bool) {
	path := v.filePath("")
	if path == "" {
		return nil, false
	}
	data, err := readFile(path)
	if err != nil {
		v.errorf("%v; name a file that lbd can read", err)
	}
	return data, err == nil
}

// readTokenFile returns the path of a token, which must be usable now.
func readTokenFile(v value) string {
	path := v.filePath("")
	if path == "" {
		return ""
	}
	if _, err := ReadToken(path); err != nil {
		v.errorf("%v; name a file that holds the bearer token alone", err)
	}
	return path
}

// ReadToken returns the bearer token in a [Health.TokenFile]. Tokens are
// rotated in place, so call it for each probe. No error quotes the token.
func ReadToken(path string) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	switch {
	case token == "":
		return "", fmt.Errorf("%s is empty", path)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", fmt.Errorf("%s is not one word of printable ASCII", path)
	}
	return token, nil
}
