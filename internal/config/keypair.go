package config

import (
	"github.com/lbd/lbd/internal/certs"
	"github.com/lbd/lbd/internal/model"
)

// readKeyPair loads the certificate and the key that two values name. It is not ok if either is absent or
// invalid.
func readKeyPair(kind certs.Kind, cert, key value) (pair model.KeyPair, ok bool) {
	source := certs.Source{Kind: kind, File: cert.filePath(""), KeyFile: key.filePath("")}
	entry := cert.loaded(source)
	if entry == nil {
		certPEM, certOK := cert.read(source.File)
		keyPEM, keyOK := key.read(source.KeyFile)
		if !certOK || !keyOK {
			return model.KeyPair{}, false
		}
		parsed, err := certs.ParsePair(source, certPEM, keyPEM)
		if err != nil {
			cert.errorf("%v; name a PEM certificate in certFile and its unencrypted key in keyFile", err)
			return model.KeyPair{}, false
		}
		entry = cert.r.remember(parsed)
	}
	return model.KeyPair{CertFile: source.File, KeyFile: source.KeyFile, Certificate: entry.Pair}, true
}
