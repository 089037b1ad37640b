package interop

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// This file reads HTTP/1 text. It shares no code with lbd or net/http. It takes
// whatever it can make sense of, and notes what another reader might split differently.

type version string

const (
	http10 version = "1.0"
	http11 version = "1.1"
	http2  version = "2"
)

type field struct{ name, value string }

type fields []field

func (fs fields) values(name string) (values []string) {
	for _, f := range fs {
		if strings.EqualFold(f.name, name) {
			values = append(values, f.value)
		}
	}
	return values
}

func (fs fields) has(name string) bool { return fs.values(name) != nil }

// tokens returns the members of a list, in lower case.
func (fs fields) tokens(name string) []string {
	return strings.FieldsFunc(strings.ToLower(strings.Join(fs.values(name), ",")), func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
}

type progress int

const (
	open progress = iota
	whole
	cut
)

// message is a request, an interim response or a response, of any version. Its head is complete.
type message struct {
	// protocol is as the start line has it, such as "HTTP/1.1". It is empty in HTTP/2.
	protocol       string
	method, target string
	status         int
	reason         string

	fields, trailers fields
	body             string
	// tunnel is what follows an upgrade.
	tunnel string

	chunked, endsAtClose bool
	progress             progress
	// flaw is the first thing in it that two parsers could take differently.
	flaw string
}

func (m *message) note(flaw string) { m.flaw = cmp.Or(m.flaw, flaw) }

func (m *message) interim() bool {
	return m.status/100 == 1 && m.status != http.StatusSwitchingProtocols
}

// last reports whether an HTTP/1 connection ends after this message.
func (m *message) last() bool {
	options := m.fields.tokens("Connection")
	return m.endsAtClose || slices.Contains(options, "close") || m.protocol == "HTTP/1.0" && !slices.Contains(options, "keep-alive")
}

// hopByHop reports whether a header is about one connection only.
func (m *message) hopByHop(name string) bool {
	switch name = strings.ToLower(name); name {
	case "connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade":
		return true
	}
	return slices.Contains(m.fields.tokens("Connection"), name)
}

// reader holds the text that is still to be read.
type reader struct {
	text string
	// ended is how the connection has ended: open, whole for a close, or cut for a reset.
	ended progress
}

func (r *reader) line(m *message) (string, bool) {
	line, rest, ok := strings.Cut(r.text, "\n")
	if !ok {
		return "", false
	}
	r.text = rest
	line, ok = strings.CutSuffix(line, "\r")
	if !ok {
		m.note("a bare LF")
	}
	if strings.ContainsAny(line, "\r\x00") {
		m.note("a bare CR or a NUL")
	}
	return line, true
}

func (r *reader) fields(m *message) (fs fields, complete bool) {
	for {
		line, ok := r.line(m)
		if line == "" {
			return fs, ok
		}
		name, value, ok := strings.Cut(line, ":")
		switch {
		case line[0] == ' ' || line[0] == '\t':
			m.note("a folded line")
			if len(fs) > 0 {
				fs[len(fs)-1].value += " " + trim(line)
			}
		case !ok || name == "":
			m.note("a line that is no header")
		default:
			if name != trim(name) {
				m.note("whitespace before a colon")
			}
			fs = append(fs, field{trim(name), trim(value)})
		}
	}
}

func trim(s string) string { return strings.Trim(s, " \t") }

// head returns nil until a whole head has come.
func (r *reader) head() (m *message, startLine string) {
	m = &message{}
	r.text = strings.TrimLeft(r.text, "\r\n")
	startLine, ok := r.line(m)
	if ok {
		m.fields, ok = r.fields(m)
	}
	if !ok {
		return nil, ""
	}
	return m, startLine
}

var (
	protocol   = regexp.MustCompile(`^(?i:HTTP)/\d\.\d+$`)
	statusLine = regexp.MustCompile(`^((?i:HTTP)/[\d.]+) +(\d{3})\S* ?(.*)$`)
	chunkLine  = regexp.MustCompile(`^([0-9a-fA-F]+)[ \t]*(;.*)?$`)
)

// request reads the next one, or returns nil.
func (r *reader) request() *message {
	m, line := r.head()
	if m == nil {
		return nil
	}
	method, rest, _ := strings.Cut(trim(line), " ")
	space := strings.LastIndex(rest, " ") + 1
	m.method, m.target, m.protocol = method, trim(rest[:space]), rest[space:]
	if !protocol.MatchString(m.protocol) {
		m.note("the request line " + brief(line))
	}
	r.body(m)
	return m
}

// response reads the next one, which answers the given method, or returns nil.
func (r *reader) response(method string) *message {
	m, line := r.head()
	if m == nil {
		return nil
	}
	if match := statusLine.FindStringSubmatch(line); match != nil {
		m.protocol, m.reason = match[1], match[3]
		m.status, _ = strconv.Atoi(match[2]) // It is three digits.
	} else {
		m.note("the status line " + brief(line))
	}
	switch {
	case m.status == http.StatusSwitchingProtocols:
		m.tunnel, r.text, m.progress = r.text, "", whole
	case m.interim(), m.status == http.StatusNoContent, m.status == http.StatusNotModified, method == http.MethodHead:
		m.progress = whole
	case !slices.Contains(m.fields.tokens("Transfer-Encoding"), "chunked") && !m.fields.has("Content-Length"):
		m.endsAtClose = true
		m.body, r.text, m.progress = r.text, "", r.ended
	default:
		r.body(m)
	}
	return m
}

func (r *reader) body(m *message) {
	lengths := m.fields.tokens("Content-Length")
	m.chunked = slices.Contains(m.fields.tokens("Transfer-Encoding"), "chunked")
	if len(lengths) > 1 || len(lengths) > 0 && m.fields.has("Transfer-Encoding") {
		m.note("more than one length")
	}
	complete := true
	switch {
	case m.chunked:
		complete = r.chunks(m)
	case len(lengths) > 0:
		n, err := strconv.ParseUint(lengths[0], 10, 63)
		if err != nil {
			m.note("the length " + brief(lengths[0]))
		}
		m.body, complete = r.take(int(n))
	}
	switch {
	case complete:
		m.progress = whole
	case r.ended != open:
		m.progress = cut
	}
}

func (r *reader) take(n int) (text string, all bool) {
	text = r.text[:min(n, len(r.text))]
	r.text = r.text[len(text):]
	return text, len(text) == n
}

func (r *reader) chunks(m *message) (complete bool) {
	var body strings.Builder
	defer func() { m.body = body.String() }()
	for {
		line, ok := r.line(m)
		if !ok {
			return false
		}
		var digits string
		if match := chunkLine.FindStringSubmatch(line); match != nil {
			digits = match[1]
		}
		size, err := strconv.ParseUint(digits, 16, 63)
		if err != nil {
			m.note("the chunk line " + brief(line))
			return false
		}
		if size == 0 {
			m.trailers, complete = r.fields(m)
			return complete
		}
		data, _ := r.take(int(size))
		body.WriteString(data)
		if line, ok = r.line(m); !ok {
			return false
		}
		if line != "" {
			m.note("a chunk that is longer than its size")
			return false
		}
	}
}

// requests reads all that a client has sent. If upgraded is set, a request
// for an upgrade is the last, and the rest of the text is its tunnel.
func (r *reader) requests(upgraded bool) (all []*message) {
	for m := r.request(); m != nil; m = r.request() {
		all = append(all, m)
		if m.progress != whole {
			break
		}
		if upgraded && m.fields.has("Upgrade") {
			m.tunnel = r.text
			break
		}
	}
	return all
}

// responses reads the answer to one request: any interim responses, and then the final one.
func (r *reader) responses(method string) (all []*message) {
	for m := r.response(method); m != nil; m = r.response(method) {
		if all = append(all, m); !m.interim() {
			break
		}
	}
	return all
}

// final returns the final response of an answer, or nil if that has not begun.
func final(answer []*message) *message {
	if len(answer) == 0 || answer[len(answer)-1].interim() {
		return nil
	}
	return answer[len(answer)-1]
}

func finished(answer []*message) bool { return final(answer) != nil && final(answer).progress == whole }

// brief quotes the start of a text.
func brief(text string) string {
	if len(text) > 60 {
		return strconv.Quote(text[:60]) + "..."
	}
	return strconv.Quote(text)
}
