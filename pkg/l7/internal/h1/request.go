package h1

import (
	"bytes"
	"cmp"
	"net/http"
	"strings"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

var (
	errRequestLine = malformed("the request line is not understood")
	errVersion     = statusError{http.StatusHTTPVersionNotSupported, "the request line names no version of HTTP/1"}
)

// request is the head of one, as a client sent it.
type request struct {
	*stream.Head
	hop
}

// parseRequest takes a section of so many lines, none of which it keeps.
func parseRequest(section []byte, lines int) (r request, err error) {
	text := string(section)
	if err := checkLines(text, fromClient); err != nil {
		return r, err
	}
	line, text := cutLine(text)
	method, target, http10, err := parseRequestLine(line)
	if err != nil {
		return r, err
	}
	r.Head, r.http10 = &stream.Head{Method: method}, http10
	if r.Fields, err = appendFields(make(stream.Fields, 0, lines-1+stream.SpareFields), text, fromClient); err != nil {
		return r, err
	}
	if r.Fields, err = r.take(r.Fields); err != nil {
		return r, err
	}
	if err := cmp.Or(r.checkFraming(), r.takeHost(), r.setTarget(target)); err != nil {
		return r, err
	}
	if r.Length = r.length; !r.http10 && !r.chunked {
		r.Upgrade = strings.Join(r.protocols, ", ")
	}
	return r, nil
}

// parseRequestLine allows several spaces where one belongs, as other proxies do.
func parseRequestLine(line string) (method, target string, http10 bool, err error) {
	method, line, _ = strings.Cut(line, " ")
	target, line, _ = strings.Cut(strings.TrimLeft(line, " "), " ")
	if !isToken(method) || target == "" || hasSpaceOrControl(target) {
		return "", "", false, errRequestLine
	}
	switch version := strings.Trim(line, " "); {
	case len(version) != len("HTTP/1.1") || !strings.HasPrefix(version, "HTTP/") || !isDigit(version[5]) || version[6] != '.' || !isDigit(version[7]):
		return "", "", false, errRequestLine
	case version[5] != '1':
		return "", "", false, errVersion
	default:
		return method, target, version[7] == '0', nil
	}
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// checkRequestStart looks at a head that is not whole, from where it last left off. Whoever speaks
// another protocol to the port would otherwise wait for an empty line that it will never send.
func checkRequestStart(p []byte, before scanner) error {
	if before.lines > 0 {
		return nil
	}
	if lowerToken[p[0]] == 0 && string(p) != "\r" {
		return errRequestLine
	}
	end := bytes.IndexByte(p[before.searched:], '\n')
	if end < 0 {
		return nil
	}
	line, _ := cutLine(string(p[:before.searched+end+1]))
	_, _, _, err := parseRequestLine(line)
	return err
}

func (r *request) checkFraming() error {
	switch {
	case r.codings > 0 && r.length != stream.UnknownLength:
		return malformed("the request has both Content-Length and Transfer-Encoding")
	case r.codings > 0 && r.http10:
		return malformed("HTTP/1.0 has no Transfer-Encoding")
	}
	return r.checkCodings()
}

// takeHost allows a request with none, as HAProxy does. Monitors and devices send those.
func (r *request) takeHost() error {
	seen := false
	for i, f := range r.Fields {
		if f.Name != "host" {
			continue
		}
		if seen && !strings.EqualFold(f.Value, r.Authority) || !stream.ValidAuthority(f.Value) {
			return malformed("Host is not one valid name")
		}
		r.Authority, r.Fields[i], seen = f.Value, placeholder(f, stream.HostSlot), true
	}
	return nil
}

// setTarget keeps the target as it was sent, less any scheme and host. That host overrides Host.
func (r *request) setTarget(target string) error {
	if r.Target = target; target[0] == '/' || r.Method == http.MethodConnect || target == "*" && r.Method == http.MethodOptions {
		return nil
	}
	scheme, rest, absolute := strings.Cut(target, "://")
	end := strings.IndexAny(rest+"/", "/?#")
	r.Authority, r.Target = rest[strings.LastIndexByte(rest[:end], '@')+1:end], "/"+strings.TrimPrefix(rest[end:], "/")
	if !absolute || !isToken(scheme) || r.Authority == "" || !stream.ValidAuthority(r.Authority) {
		return malformed("the target is neither a path nor a URL")
	}
	return nil
}

// body returns the decoder for what follows the head.
func (r *request) body(limit int) body {
	if r.chunked {
		return chunkedBody(fromClient, limit)
	}
	return sizedBody(max(r.length, 0))
}
