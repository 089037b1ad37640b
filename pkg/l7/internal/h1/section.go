package h1

import (
	"bytes"
	"fmt"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// This file reads a section: the lines of a head or of trailers, up to the empty one (RFC 9112, sections 2.2 and 5).

// sender is who wrote a message. lbd refuses a request that is in any doubt, since a proxy before lbd
// may have read it differently. It mends a response where the RFC says how.
type sender bool

const fromClient, fromBackend sender = false, true

// scanner looks for the end of a section, and never at the same byte twice.
type scanner struct{ searched, lines int }

// section returns the start of p up to and including the first empty line, and the number of
// lines before that. It returns nil if there is none yet, and must then get the same bytes again, with more.
func (s *scanner) section(p []byte) (section []byte, lines int) {
	for {
		i := bytes.IndexByte(p[s.searched:], '\n')
		if i < 0 {
			s.searched = len(p)
			return nil, 0
		}
		i += s.searched
		s.searched = i + 1
		if i > 0 && p[i-1] == '\r' {
			i--
		}
		if i == 0 || p[i-1] == '\n' {
			section, lines = p[:s.searched], s.lines
			*s = scanner{}
			return section, lines
		}
		s.lines++
	}
}

// emptyLine returns the length of the one that p begins with, or zero.
func emptyLine(p []byte) int {
	switch {
	case len(p) > 0 && p[0] == '\n':
		return 1
	case len(p) > 1 && p[0] == '\r' && p[1] == '\n':
		return 2
	}
	return 0
}

// cutLine takes the first line off a section that checkLines has passed.
func cutLine(text string) (line, rest string) {
	end := strings.IndexByte(text, '\n')
	return strings.TrimSuffix(text[:end], "\r"), text[end+1:]
}

// checkLines makes sure that every parser finds the same lines. A client may end them all in a bare LF,
// as scripts do. Only some of them would be the start of a second header to one parser, and not to another.
func checkLines(text string, from sender) error {
	returns, feeds := strings.Count(text, "\r"), strings.Count(text, "\n")
	switch {
	case strings.IndexByte(text, 0) >= 0:
		return malformed("a header has a NUL byte")
	case returns != countCRLF(text):
		return malformed("a header has a CR that ends no line")
	case from == fromClient && returns != 0 && returns != feeds:
		return malformed("some lines end in CRLF and some in LF")
	}
	return nil
}

func countCRLF(text string) (n int) {
	for i := strings.IndexByte(text, '\r'); i >= 0 && text[i+1] == '\n'; i = strings.IndexByte(text, '\r') {
		n, text = n+1, text[i+2:]
	}
	return n
}

// lowerToken maps each byte of a token to its lower case, and all others to zero.
var lowerToken = func() (table [256]byte) {
	for c := range rune(len(table)) {
		if httpguts.IsTokenRune(c) {
			table[c] = strings.ToLower(string(c))[0]
		}
	}
	return table
}()

func isToken(text string) bool {
	for i := range len(text) {
		if lowerToken[text[i]] == 0 {
			return false
		}
	}
	return text != ""
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

func trimBlanks(text string) string {
	for text != "" && isBlank(text[0]) {
		text = text[1:]
	}
	for text != "" && isBlank(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}

// appendFields parses lines, up to the empty one. The fields share the memory of text.
func appendFields(fields stream.Fields, text string, from sender) (stream.Fields, error) {
	const usualName = 16
	var names strings.Builder
	names.Grow(min(len(text), usualName*(cap(fields)-len(fields))))
	for {
		var line string
		if line, text = cutLine(text); line == "" {
			return fields, nil
		}
		if from == fromBackend && isBlank(text[0]) {
			line, text = unfold(line, text)
		}
		spelling, value, found := strings.Cut(line, ":")
		if from == fromBackend {
			spelling = strings.TrimRight(spelling, " \t")
		}
		if found && isToken(spelling) {
			fields = append(fields, stream.Field{Name: lower(&names, spelling), Value: trimBlanks(value), Spelling: spelling})
		} else if err := checkDroppable(line, from); err != nil {
			return nil, err
		}
	}
}

// lower returns a token in lower case. All of a section's names take one allocation.
func lower(names *strings.Builder, token string) string {
	var piece [32]byte
	start := names.Len()
	for token != "" {
		n := copy(piece[:], token)
		for i, c := range piece[:n] {
			piece[i] = lowerToken[c]
		}
		names.Write(piece[:n])
		token = token[n:]
	}
	return names.String()[start:]
}

// unfold joins to a line those after it that begin with a blank.
func unfold(line, text string) (whole, rest string) {
	parts := []string{line}
	for isBlank(text[0]) {
		line, text = cutLine(text)
		parts = append(parts, trimBlanks(line))
	}
	return strings.Join(parts, " "), text
}

// checkDroppable is for a line that does not begin with a valid name. The message goes on without
// it, as it does through nginx, unless another parser could read it as part of the framing.
func checkDroppable(line string, from sender) error {
	name, _, found := strings.Cut(line, ":")
	switch lower := strings.ToLower(name); {
	case from == fromClient && isBlank(line[0]):
		return malformed("a header is folded over two lines")
	case from == fromClient && (!found || name == "" || hasSpaceOrControl(name)),
		strings.Contains(lower, "content-length"), strings.Contains(lower, "transfer-encoding"):
		return malformed(fmt.Sprintf("%.40q is no valid name of a header", name))
	}
	return nil
}

func hasSpaceOrControl(text string) bool {
	for i := range len(text) {
		if text[i] <= ' ' {
			return true
		}
	}
	return false
}
