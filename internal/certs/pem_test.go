package certs_test

import (
	"strings"
	"testing"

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
