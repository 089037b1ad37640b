package certs_test

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"math/big"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/lbd/lbd/internal/certs"
)

func TestFilesFromWindowsReadAlike(t *testing.T) {
	first, second := issue(t, "first", now), issue(t, "second", now)
	clean, err := certs.ParseCA("ca", []byte(first.cert+second.cert))
	must(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first.cert + second.cert)
	must(t, err)
	const mark = "\ufeff"
	for name, bundle := range map[string]string{
		"a byte order mark": mark + first.cert + second.cert,
		"one in each part":  mark + first.cert + mark + second.cert,
		"CRLF":              strings.ReplaceAll(first.cert+second.cert, "\n", "\r\n"),
		"UTF-16":            utf16,
	} {
		if ca, err := certs.ParseCA("ca", []byte(bundle)); err != nil || !ca.Roots.Equal(clean.Roots) {
			t.Errorf("with %s, the bundle reads differently (%v)", name, err)
		}
	}
	_, err = certs.ParsePair(certs.Source{Kind: certs.Server}, []byte(mark+first.cert), []byte(mark+first.key))
	must(t, err)
}

func TestABundleWithABlockThatWouldBeLostIsRefused(t *testing.T) {
	first, second := issue(t, "first", now).cert, issue(t, "second", now).cert
	for name, bundle := range map[string]string{
		"a bad character": first[:40] + "!" + first[41:] + second,
		"no newline":      first + strings.TrimSpace(first) + second,
		"indentation":     " " + first + second,
		"a cut":           first + second[:100],
	} {
		if _, err := certs.ParseCA("ca", []byte(bundle)); err == nil || !strings.Contains(err.Error(), "PEM block") {
			t.Errorf("with %s, the error is %v", name, err)
		}
	}
}

// revocationListOf returns an empty list that the certificate has signed.
func revocationListOf(t testing.TB, ca pair) string {
	t.Helper()
	signer, err := tls.X509KeyPair([]byte(ca.cert), []byte(ca.key))
	must(t, err)
	signer.Leaf.KeyUsage, signer.Leaf.SubjectKeyId = x509.KeyUsageCRLSign, []byte{1}
	template := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: now, NextUpdate: now.Add(time.Hour)}
	list, err := x509.CreateRevocationList(rand.Reader, template, signer.Leaf, signer.PrivateKey.(crypto.Signer))
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list}))
}

// FuzzPEM checks that a file of CAs or of revocation lists is either refused, or means what its blocks mean when they are written cleanly.
func FuzzPEM(f *testing.F) {
	ca := issue(f, "ca", now)
	f.Add("\ufeff# a comment\n" + ca.cert + revocationListOf(f, ca))
	f.Fuzz(func(t *testing.T, text string) {
		for _, parse := range []func(string, []byte) (*certs.Entry, error){certs.ParseCA, certs.ParseCRL} {
			entry, err := parse("file", []byte(text))
			if err != nil {
				continue
			}
			var clean []byte
			for block, rest := pem.Decode(entry.PEM); block != nil; block, rest = pem.Decode(rest) {
				clean = append(clean, pem.EncodeToMemory(block)...)
			}
			if again, err := parse("file", clean); err != nil || !again.Roots.Equal(entry.Roots) {
				t.Errorf("the file reads differently as %s (%v)", clean, err)
			}
		}
	})
}
