// Package identity tells kube-apiserver who a client's certificate says it is, in
// the headers of an authenticating proxy.
package identity

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	prefix          = "x-remote-"
	userField       = prefix + "user"
	groupField      = prefix + "group"
	uidField        = prefix + "uid"
	credentialField = prefix + "extra-authentication.kubernetes.io%2fcredential-id"

	// noToken stands in for a bad certificate. Without it the server would see an
	// anonymous caller, where it should see one who has failed.
	noToken = "Bearer lbd-refused-the-client-certificate"
)

// uidAttribute is where Kubernetes looks for a user's UID in a subject.
var uidAttribute = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}

// Credentials says how a request can prove who its user is.
type Credentials uint8

// The kinds of credentials.
const (
	// Unknown has nothing that a server could accept. kube-apiserver answers that with a GOAWAY too.
	Unknown Credentials = iota
	// Bearer has credentials for the server to judge.
	Bearer
	// Verified names its user, and needs the proxy's certificate to be believed.
	Verified
)

// Caller is the certificate of one connection. The zero value has none.
type Caller struct {
	chain []*x509.Certificate
	// The verdict holds for roots, until a time. A zero time means for good.
	verified bool
	roots    *x509.CertPool
	until    time.Time
	// fields is empty unless the certificate is good and names a user.
	fields stream.Fields
}

// New takes the certificates that a client presented, its own first.
func New(chain []*x509.Certificate) Caller { return Caller{chain: chain} }

// HasCertificate reports whether the client presented any.
func (c *Caller) HasCertificate() bool { return len(c.chain) > 0 }

// Verify verifies the certificate, unless the last verdict still holds. Nil roots trust nobody.
func (c *Caller) Verify(roots *x509.CertPool, now time.Time) {
	current := c.verified && (c.roots == roots || c.roots.Equal(roots)) && (c.until.IsZero() || now.Before(c.until))
	c.roots = roots
	if current || len(c.chain) == 0 {
		return
	}
	paths := verify(c.chain, roots, now)
	c.verified, c.fields = true, nil
	c.until = nextChange(slices.Concat(append(paths, c.chain)...), now)
	if leaf := c.chain[0]; len(paths) > 0 && leaf.Subject.CommonName != "" {
		c.fields = fieldsOf(leaf)
	}
}

func verify(chain []*x509.Certificate, roots *x509.CertPool, now time.Time) [][]*x509.Certificate {
	if roots == nil {
		return nil // x509 would take the system's
	}
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	paths, _ := chain[0].Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: intermediates, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return paths
}

// nextChange returns when one of the certificates next becomes valid or expires.
func nextChange(certificates []*x509.Certificate, now time.Time) (next time.Time) {
	for _, c := range certificates {
		for _, change := range [...]time.Time{c.NotBefore, c.NotAfter.Add(time.Nanosecond)} {
			if change.After(now) && (next.IsZero() || change.Before(next)) {
				next = change
			}
		}
	}
	return next
}

// fieldsOf returns nil if headers cannot say exactly what the certificate does. A
// server trims spaces, so the group "system:masters " would arrive as another.
func fieldsOf(leaf *x509.Certificate) stream.Fields {
	fields := stream.Fields{{Name: userField, Value: leaf.Subject.CommonName}}
	for _, attribute := range leaf.Subject.Names {
		if attribute.Type.Equal(uidAttribute) {
			uid, _ := attribute.Value.(string)
			if uid == "" || fields.Get(uidField) != "" {
				return nil
			}
			fields = append(fields, stream.Field{Name: uidField, Value: uid})
		}
	}
	for _, group := range leaf.Subject.Organization {
		fields = append(fields, stream.Field{Name: groupField, Value: group})
	}
	for _, f := range fields {
		if !httpguts.ValidHeaderFieldValue(f.Value) || strings.Trim(f.Value, " \t") != f.Value {
			return nil
		}
	}
	digest := sha256.Sum256(leaf.Raw)
	return append(fields, stream.Field{Name: credentialField, Value: "X509SHA256=" + hex.EncodeToString(digest[:])})
}

// Stamp replaces what a request claims about its user with the last verdict.
func (c *Caller) Stamp(head *stream.Head) Credentials {
	head.Fields = append(WithoutClaims(head.Fields), c.fields...)
	switch {
	case c.fields != nil:
		return Verified
	case hasToken(head.Fields):
		return Bearer
	case len(c.chain) > 0:
		head.Fields = slices.DeleteFunc(head.Fields, func(f stream.Field) bool { return f.Name == "authorization" })
		head.Fields = append(head.Fields, stream.Field{Name: "authorization", Value: noToken})
	}
	return Unknown
}

// hasToken reports whether kube-apiserver would find one.
func hasToken(fields stream.Fields) bool {
	scheme, token, _ := strings.Cut(strings.TrimSpace(fields.Get("authorization")), " ")
	return strings.EqualFold(scheme, "bearer") && token != "" && token[0] != ' '
}

// WithoutClaims drops every X-Remote-* field, also with underscores for its dashes.
func WithoutClaims(fields stream.Fields) stream.Fields {
	return slices.DeleteFunc(fields, func(f stream.Field) bool {
		return len(f.Name) >= len(prefix) && strings.ReplaceAll(f.Name[:len(prefix)], "_", "-") == prefix
	})
}
