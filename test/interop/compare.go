package interop

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// errPending is no failure yet: more may arrive.
	errPending = errors.New("waits")
	// errMalformed is for a message that left a proxy in a form that is unsafe or wrong for its receiver.
	errMalformed = errors.New("passes on")
	// errChanged is for a message that arrived, with a change that only the rules of transparency forbid.
	errChanged = errors.New("changes")
)

// comparison checks that a message arrives with the meaning that it was sent with.
type comparison struct {
	// noTrailers is set if either side speaks HTTP/1.0.
	noTrailers bool
	// expendable is a header that may be lost.
	expendable string
}

func (c comparison) compare(sent, got *message) error {
	if err := c.compareHeads(sent, got); err != nil {
		return err
	}
	if !strings.HasPrefix(sent.body, got.body) || !strings.HasPrefix(sent.tunnel, got.tunnel) {
		return fmt.Errorf("alters the body to %s", brief(got.body+got.tunnel))
	}
	switch {
	case got.progress == cut:
		return errors.New("cuts the body")
	case got.progress == whole && (sent.progress != whole || got.body != sent.body):
		return errors.New("ends the body early, as if it were whole")
	case got.body != sent.body, got.tunnel != sent.tunnel:
		return fmt.Errorf("%w for data", errPending)
	case got.progress != sent.progress:
		return fmt.Errorf("%w for the body's end", errPending)
	case got.progress != whole || c.noTrailers:
		return nil
	}
	for _, f := range sent.trailers {
		if !slices.Equal(sent.trailers.values(f.name), got.trailers.values(f.name)) {
			return fmt.Errorf("loses the trailer %s", f.name)
		}
	}
	return nil
}

func (c comparison) compareHeads(sent, got *message) error {
	switch {
	case got.status != sent.status:
		return fmt.Errorf("answers %d", got.status)
	case got.method != sent.method:
		return fmt.Errorf("alters the method to %s", brief(got.method))
	case decode(originForm(got.target)) != decode(originForm(sent.target)):
		return fmt.Errorf("alters the target to %s", brief(got.target))
	case !slices.Equal(codings(sent), codings(got)):
		return fmt.Errorf("alters Transfer-Encoding to %q", got.fields.values("Transfer-Encoding"))
	}
	for _, f := range sent.fields {
		if !endToEnd(sent, f.name) || f.name == c.expendable {
			continue
		}
		if !got.fields.has(f.name) {
			return fmt.Errorf("loses the header %s", brief(f.name))
		}
		if value := meaning(got.fields, f.name); value != meaning(sent.fields, f.name) {
			return fmt.Errorf("alters the header %s to %s", f.name, brief(value))
		}
	}
	return nil
}

// endToEnd reports whether a header has to arrive.
func endToEnd(m *message, name string) bool {
	switch strings.ToLower(name) {
	case "expect", "trailer":
		// A proxy may act on these itself.
		return false
	case "content-length":
		// A reader that cannot do without a length has it, unless it means nothing here.
		return !m.chunked && m.status/100 != 1 && m.status != http.StatusNoContent && !m.hopByHop(name)
	}
	return !m.hopByHop(name)
}

// meaning is a header's value, in a form that joining or splitting its lines does not change.
func meaning(fs fields, name string) string {
	separator := ", "
	switch strings.ToLower(name) {
	case "content-length":
		if lengths := slices.Compact(fs.tokens(name)); len(lengths) == 1 {
			return strings.TrimLeft(lengths[0], "0")
		}
	case "host":
		return strings.ToLower(strings.Join(slices.Compact(fs.values(name)), separator))
	case "cookie":
		separator = "; "
	case "set-cookie":
		separator = "\n"
	}
	// A fold may become any number of spaces.
	return strings.Join(strings.FieldsFunc(strings.Join(fs.values(name), separator), func(r rune) bool { return r == ' ' || r == '\t' }), " ")
}

// codings are the transfer codings that a receiver has to undo, other than chunking.
func codings(m *message) []string {
	return slices.DeleteFunc(m.fields.tokens("Transfer-Encoding"), func(coding string) bool { return coding == "chunked" || coding == "identity" })
}

var (
	absoluteForm = regexp.MustCompile(`^(?i:https?|ws)://[^/?]*/?`)
	escape       = regexp.MustCompile(`%[0-9a-fA-F]{2}`)
)

func originForm(target string) string { return absoluteForm.ReplaceAllString(target, "/") }

func decode(target string) string {
	return escape.ReplaceAllStringFunc(target, func(s string) string {
		n, _ := strconv.ParseUint(s[1:], 16, 8) // It is two digits.
		return string([]byte{byte(n)})
	})
}

// transparent checks what lbd promises of a message beyond its meaning. Its
// spelling is checked only if both sides speak HTTP/1.1.
func (c comparison) transparent(sent, got *message, spelling bool) error {
	if originForm(got.target) != originForm(sent.target) {
		return fmt.Errorf("%w the target to %s", errChanged, brief(got.target))
	}
	for _, name := range sent.fields.tokens("Connection") {
		if strings.HasPrefix(name, "x-") && got.fields.has(name) {
			return fmt.Errorf("%w %s into an end-to-end header", errChanged, name)
		}
	}
	if !spelling {
		return nil
	}
	if trim(got.reason) != trim(sent.reason) {
		return fmt.Errorf("%w the reason phrase to %s", errChanged, brief(got.reason))
	}
	kept := func(m *message) (lines fields) {
		for _, f := range m.fields {
			if sent.fields.has(f.name) && endToEnd(sent, f.name) && f.name != c.expendable {
				lines = append(lines, f)
			}
		}
		return lines
	}
	// A message with a flaw has to be mended, and a repeated Host may be sent once.
	if sent.flaw == "" && len(sent.fields.values("Host")) < 2 && !slices.Equal(kept(got), kept(sent)) {
		return fmt.Errorf("%w the headers to %s", errChanged, brief(fmt.Sprint(kept(got))))
	}
	for _, f := range got.fields {
		if !sent.fields.has(f.name) && !got.hopByHop(f.name) && !added.MatchString(f.name) {
			return fmt.Errorf("%w the headers, by adding %s", errChanged, f.name)
		}
	}
	return nil
}

// added matches the headers that a proxy may add.
var added = regexp.MustCompile(`^(?i:X-Forwarded-.*|Content-Length|Date|Host)$`)
