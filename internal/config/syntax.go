package config

import (
	"bytes"
	"regexp"
	"sort"
	"strings"
)

var (
	yamlPrefix   = regexp.MustCompile(`^yaml: (line \d+: )?`)
	unquotedIPv6 = regexp.MustCompile(`(^|[^"'])\[[[:xdigit:]:.]+\]:\d`)
	slashComment = regexp.MustCompile(`(^|\s)//`)
)

// reportSyntax reports the parser's error at the line that causes it. The
// parser names the start of the enclosing block, or no line at all, so this
// looks for the shortest run of lines that fails in the same way.
func (r *reader) reportSyntax(text []byte, cause error) {
	lines := bytes.SplitAfter(text, []byte("\n"))
	i := sort.Search(len(lines)-1, func(i int) bool {
		_, err := parseYAML(bytes.Join(lines[:i+1], nil))
		return err != nil && err.Error() == cause.Error()
	})
	indent := len(lines[i]) - len(bytes.TrimLeft(lines[i], " \t"))
	message := yamlPrefix.ReplaceAllString(cause.Error(), "")
	// Often the parser stumbles only on the line after the mistake.
	near := bytes.Join(lines[max(i-1, 0):i+1], nil)
	r.report(position{i + 1, indent + 1}, "not valid YAML: "+message+"; "+syntaxAdvice(message, string(near)))
}

// syntaxAdvice names the likely fix for the parser's message about the lines near.
func syntaxAdvice(message, near string) string {
	switch {
	case strings.Contains(message, "UTF-8"), strings.Contains(message, "control characters"):
		return "save the file as plain text in UTF-8"
	case strings.Contains(message, "unknown anchor"):
		return "define it further up with &"
	case strings.Contains(near, "```"):
		return "remove the Markdown fence"
	case strings.Contains(near, "\u00a0"):
		return "replace the no-break space (U+00A0) here or just above with a plain one"
	case slashComment.MatchString(near):
		return `start comments with "#", not "//"`
	case unquotedIPv6.MatchString(near):
		return `put an IPv6 address in quotes, as in "[fd00::100]:6443"`
	case strings.Contains(near, "\t") && (strings.Contains(message, "tab") || strings.Contains(message, "any token")):
		return "indent with spaces, not tabs"
	}
	return "check the indentation, quotes and brackets here and just above"
}
