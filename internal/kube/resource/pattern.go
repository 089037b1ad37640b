package resource

import "regexp"

var escapeOrClass = regexp.MustCompile(`\\.|\[\^?\]?(\\.|[^\]\\])*\]`)

// HasTopLevelAlternation reports whether a regular expression has a "|" outside every group and class, so that a match
// need not begin as the expression does. The expression may be invalid. An unclosed class hides nothing.
func HasTopLevelAlternation(expression string) bool {
	depth := 0
	for _, c := range escapeOrClass.ReplaceAllString(expression, "") {
		switch {
		case c == '(':
			depth++
		case c == ')':
			depth--
		case c == '|' && depth <= 0:
			return true
		}
	}
	return false
}
