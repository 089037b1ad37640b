package watch

import "bytes"

// lines is JSON, which kube-apiserver writes as one event to a line.
type lines struct {
	// last is the latest byte before the line's end.
	last byte
}

func (l *lines) advance(p []byte) (n int, ended bool) {
	text, rest, ended := bytes.Cut(p, []byte("\n"))
	if len(text) > 0 {
		l.last = text[len(text)-1]
	}
	return len(p) - len(rest), ended
}

// read turns down JSON that is spread over lines. A quotation mark within a string
// is escaped, so text cannot pass for a key.
func (l *lines) read(prefix []byte) (event, bool) {
	rest, begins := bytes.CutPrefix(prefix, []byte(`{"type":"`))
	_, after, _ := bytes.Cut(rest, []byte(`"resourceVersion":"`))
	e, known := newEvent(quoted(rest), quoted(after), prefix)
	return e, known && begins && l.last == '}'
}

// quoted returns the rest of a string, or nil if its end is missing.
func quoted(text []byte) []byte {
	if value, _, closed := bytes.Cut(text, []byte(`"`)); closed {
		return value
	}
	return nil
}
