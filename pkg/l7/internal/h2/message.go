package h2

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// This file checks that messages are well formed (RFC 9113, section 8). These checks are the only defence
// against a client smuggling requests to an HTTP/1.1 backend.

var errLength = errors.New("the body does not match its content-length")

// request validates the block and returns it as a request head. See [stream.Limits.FilterFields] for filterFields.
func (b *headerBlock) request(filterFields int) (*stream.Head, error) {
	var values [4]string
	rest, err := b.pseudo(values[:], ":method", ":scheme", ":authority", ":path")
	if err != nil {
		return nil, err
	}

	head := &stream.Head{Framed: true, Fields: make(stream.Fields, 0, len(rest)+stream.SpareFields+filterFields)}
	head.Memory = b.size + cap(head.Fields)*stream.FieldMemory
	var scheme string
	head.Method, scheme, head.Authority, head.Target = values[0], values[1], values[2], values[3]
	for _, f := range rest {
		switch {
		case f.Name != "host":
			head.Fields = append(head.Fields, f)
		case head.Authority == "":
			head.Authority = f.Value
		case !strings.EqualFold(head.Authority, f.Value):
			return nil, errors.New("host differs from :authority")
		}
	}
	if err := checkFields(head); err != nil {
		return nil, err
	}
	if b.end && head.Length > 0 {
		return nil, errLength
	}
	return head, checkRequestLine(head, scheme)
}

func checkRequestLine(head *stream.Head, scheme string) error {
	switch {
	case !httpguts.ValidHeaderFieldName(head.Method):
		return errors.New("no valid :method")
	case !stream.ValidAuthority(head.Authority):
		return errors.New("no valid :authority")
	case head.Method == http.MethodConnect:
		return nil // CONNECT has no :scheme or :path, and package l7 refuses it later
	case scheme == "":
		return errors.New("no :scheme")
	case head.Target == "*" && head.Method == http.MethodOptions:
		return nil
	case !strings.HasPrefix(head.Target, "/") || strings.ContainsFunc(head.Target, func(r rune) bool { return r <= ' ' }):
		return errors.New("no valid :path")
	}
	return nil
}

// response validates the block and returns it as a response head, which is valid until forget is called.
func (b *headerBlock) response() (*stream.Head, error) {
	var values [1]string
	rest, err := b.pseudo(values[:], ":status")
	if err != nil {
		return nil, err
	}
	head, status := &b.lent, values[0]
	*head = stream.Head{Framed: true, Fields: rest}
	head.Status, _ = strconv.Atoi(status)
	switch {
	case len(status) != 3 || head.Status < 100 || head.Status == http.StatusSwitchingProtocols:
		return nil, fmt.Errorf("%q is no valid :status", status)
	case head.Interim() && b.end:
		return nil, errors.New("an interim response ends the stream")
	}
	return head, checkFields(head)
}

// trailers validates the block and returns it as trailers.
func (b *headerBlock) trailers() (stream.Fields, error) {
	if !b.end {
		return nil, errors.New("a second head does not end the stream")
	}
	rest, err := b.pseudo(nil)
	if err != nil {
		return nil, err
	}
	head := stream.Head{Fields: append(stream.Fields(nil), rest...)}
	err = checkFields(&head)
	return head.Fields, err
}

// pseudo stores the value of each named pseudo-header in values, and returns the regular fields, whose characters are valid.
func (b *headerBlock) pseudo(values []string, names ...string) (stream.Fields, error) {
	switch {
	case b.tooLarge():
		return nil, fmt.Errorf("more than %d bytes of headers", b.limit)
	case b.selfDependent:
		return nil, errors.New("the stream depends on itself")
	}
	for i := range b.fields {
		f := &b.fields[i]
		if i == b.validFrom {
			return b.fields[i:], nil
		}
		if !strings.HasPrefix(f.Name, ":") {
			return nil, fmt.Errorf("%q has a forbidden character in its name or value", b.fields[b.validFrom-1].Name)
		}
		n := slices.Index(names, f.Name)
		if n < 0 || values[n] != "" || f.Value == "" && f.Name != ":authority" {
			return nil, fmt.Errorf("%q is unknown, repeated or empty", f.Name)
		}
		values[n] = f.Value
	}
	return nil, nil
}

// checkFields refuses the regular fields that HTTP/2 forbids. It also sets head.Length, and removes duplicate content-length fields.
func checkFields(head *stream.Head) error {
	head.Length = stream.UnknownLength
	kept := 0
	for i := range head.Fields {
		switch f := &head.Fields[i]; {
		case stream.IsHopByHop(f.Name) && (f.Name != "te" || !strings.EqualFold(f.Value, "trailers")):
			return fmt.Errorf("%q belongs to HTTP/1.1", f.Name)
		case f.Name == "content-length":
			length, err := strconv.ParseUint(f.Value, 10, 63)
			if err == nil && int64(length) == head.Length {
				continue
			}
			if err != nil || head.Length != stream.UnknownLength {
				return errors.New("content-length is not one number")
			}
			head.Length = int64(length)
		}
		if kept < i {
			head.Fields[kept] = head.Fields[i]
		}
		kept++
	}
	head.Fields = head.Fields[:kept]
	return nil
}

func validName(name string) bool {
	for i := range len(name) {
		if c := name[i]; !httpguts.IsTokenRune(rune(c)) || 'A' <= c && c <= 'Z' {
			return false
		}
	}
	return name != ""
}

// validValue rejects only NUL, CR and LF, as the HTTP/1.1 codec does. Other control characters occur in real cookies.
func validValue(value string) bool {
	for i := range len(value) {
		if c := value[i]; c <= '\r' && (c == 0 || c == '\r' || c == '\n') {
			return false
		}
	}
	return true
}
