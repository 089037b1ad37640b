package ingress

import (
	"crypto/tls"

	"github.com/lbd/lbd/pkg/l7"
)

// backendProtocol is a value of the backend-protocol annotation.
type backendProtocol string

const (
	protocolHTTP  backendProtocol = "HTTP"
	protocolHTTPS backendProtocol = "HTTPS"
	protocolGRPC  backendProtocol = "GRPC"
	protocolGRPCS backendProtocol = "GRPCS"
)

// httpVersion returns the version of HTTP that the pods speak.
func (p backendProtocol) httpVersion() l7.Protocol {
	if p == protocolGRPC || p == protocolGRPCS {
		return l7.H2
	}
	return l7.HTTP1
}

// tlsConfig returns the settings for connections to the pods, or nil for cleartext.
func (p backendProtocol) tlsConfig() *tls.Config {
	if p == protocolHTTPS || p == protocolGRPCS {
		return unverifiedTLS
	}
	return nil
}

// unverifiedTLS accepts any certificate, as ingress-nginx does, since an Ingress names no CA for its pods.
var unverifiedTLS = &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true}
