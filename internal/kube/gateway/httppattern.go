package gateway

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/limit"
)

// maxPatternSize bounds the size of all the regular expressions of a route. See [limit.PatternSize].
const maxPatternSize = 20_000

// group checks a regular expression, and returns it in a form that can be a part of another. It returns "" after a fault.
func (r *ruleReader) group(expression string) string {
	tree, err := syntax.Parse(expression, syntax.Perl)
	if err != nil {
		r.unsupported(fmt.Sprintf("%s is not a regular expression that lbd can use (%s)", resource.Quote(expression), resource.Quote(err.Error())), "write it in RE2's syntax")
		return ""
	}
	if r.patternSize += limit.PatternSize(tree); r.patternSize > maxPatternSize {
		r.unsupported(fmt.Sprintf("the route's regular expressions have over %d elements, with their repeats written out", maxPatternSize), "shorten them, or split the route")
		return ""
	}
	if strings.Contains(expression, `\Q`) {
		if _, err := syntax.Parse(expression+`\E`, syntax.Perl); err == nil {
			expression += `\E` // The quoted text would otherwise take in what follows the expression.
		}
	}
	return "(?:" + expression + ")"
}

// compile returns an expression that must match a whole value. It is made of the results of [ruleReader.group].
// Paths and queries are compared after decoding, so "." must match a line break too, or "%0A" would evade the match.
func (r *ruleReader) compile(expression string) *regexp.Regexp {
	pattern, err := regexp.Compile("(?s)^" + expression + "$")
	if err != nil {
		r.unsupported("a regular expression is too complex", "simplify it")
		return anyValue
	}
	return pattern
}

var anyValue = regexp.MustCompile("")

// pathGroup is [ruleReader.group] for a path or a part of one. After a fault it returns a wider expression.
func (r *ruleReader) pathGroup(expression string) string {
	if group := r.group(expression); group != "" {
		return group
	}
	return widen(expression)
}

// literalStart captures the flag with which an expression begins, the plain text after that, and any quantifier of the text's last character.
var literalStart = regexp.MustCompile(`^\^?(\(\?i\))?\^?([\w/-]{0,64})([?*{]?)`)

// widen returns a valid expression that matches all that an invalid one may be meant to match, which is every text with the same start.
func widen(expression string) string {
	if resource.HasTopLevelAlternation(expression) {
		return ".*"
	}
	parts := literalStart.FindStringSubmatch(expression)
	flag, text, quantifier := parts[1], parts[2], parts[3]
	return "(?:" + flag + text[:max(len(text)-len(quantifier), 0)] + ".*)"
}
