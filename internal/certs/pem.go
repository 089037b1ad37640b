package certs

import (
	"bytes"
	"encoding/pem"
	"errors"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errDamaged = errors.New("has a PEM block that is cut short, indented, damaged, or not on lines of its own")

// asText decodes a file as Windows may have saved it. A bundle that was joined from such files has further byte order marks.
func asText(file []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), file) // It replaces what it cannot decode.
	return bytes.ReplaceAll(text, []byte("\ufeff"), nil)
}

// damaged reports whether a PEM file has a broken block, which encoding/pem would skip silently.
func damaged(text []byte) bool {
	begin := []byte("-----BEGIN")
	begun := bytes.Count(text, begin)
	for {
		block, rest := pem.Decode(text)
		if block == nil {
			return begun > 0 || len(text) > 0 && bytes.HasPrefix(begin, text)
		}
		text, begun = rest, begun-1
	}
}
