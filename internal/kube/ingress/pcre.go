package ingress

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/kube/resource"
)

// pathFlags make an expression match as in ingress-nginx: from the path's start, and in any letter case. Unlike in
// ingress-nginx, "." also matches a line break, so that a client cannot put %0A in a path to avoid a route that has a
// guard.
const pathFlags = "(?is)^"

// expression is a compiled path. A path matches if pattern matches it and except does not. except may be nil.
type expression struct {
	pattern, except *regexp.Regexp
	// fault is set if lbd cannot compile the expression. pattern then matches every path that the expression might match.
	fault *fault
}

var percentEscapes = regexp.MustCompile(`(%[[:xdigit:]]{2})+`)

// compilePath compiles a path that is written for PCRE. Percent escapes stand for their characters, as in a literal path.
func compilePath(path string) expression {
	path = percentEscapes.ReplaceAllStringFunc(path, func(escapes string) string {
		decoded, _ := url.PathUnescape(escapes)
		return regexp.QuoteMeta(decoded)
	})
	pattern, err := regexp.Compile(pathFlags + path)
	if err == nil {
		return expression{pattern: pattern}
	}
	if e, ok := compileLookaheads(path); ok {
		return e
	}
	f := &fault{"is no regular expression that lbd can match", "use RE2's syntax, which has no lookbehind, backreference, atomic group or possessive repeat"}
	if strings.Contains(path, "(?!") || strings.Contains(path, "(?=") {
		f = &fault{"has a lookahead that lbd cannot match in linear time",
			`write (?!...) straight after fixed text, as in "/app/(?!api)(.*)", and "(/|$)" for "(?=/|$)", or give the paths that it excludes longer rules of their own`}
	} else if cause, ok := errors.AsType[*syntax.Error](err); ok {
		f.cause += fmt.Sprintf(" (%s)", cause.Code)
	}
	return expression{pattern: literalPattern(fixedStart(path)), fault: f}
}

func literalPattern(text string) *regexp.Regexp {
	return regexp.MustCompile(pathFlags + regexp.QuoteMeta(strings.ToValidUTF8(text, "")))
}

// fixedStart returns the literal text before the first operator of a path. It is empty if the path has a "|" outside any
// group, since a match may then begin with other text.
func fixedStart(path string) string {
	if resource.HasTopLevelAlternation(path) {
		return ""
	}
	i := strings.IndexAny(path, `\+*?(|[{^$.)`)
	if i > 0 && strings.ContainsAny(path[i:i+1], "*?{") {
		i-- // The operator makes the character before it optional.
	}
	return path[:max(i, 0)]
}

const (
	// lookaheadName names the groups that stand in for negative lookaheads, which Go cannot parse.
	lookaheadName = "lbd_lookahead"
	// maxLookaheads bounds the size of [expression.except], which repeats the text before each lookahead.
	maxLookaheads = 32
)

// compileLookaheads compiles a path with negative lookaheads, which Go's regexp lacks, into a pattern and an except
// pattern: A(?!B)C matches the paths that AC matches and AB does not. That holds only if A can match just one prefix of
// a path. For the idiom A((?!B).)*$ the except pattern is A.*B, provided that B needs a character: PCRE does not try B at
// the path's end. ok is false for any other use of a lookahead.
func compileLookaheads(path string) (e expression, ok bool) {
	tree, err := syntax.Parse(pathFlags+strings.ReplaceAll(path, "(?!", "(?P<"+lookaheadName+">"), syntax.Perl)
	count := strings.Count(path, "(?!")
	if err != nil || count == 0 || count > maxLookaheads {
		return e, false
	}
	var exceptions []string
	parts := sequenceOf(tree)
	for i, part := range parts {
		lookahead, between := part, ""
		if i == len(parts)-2 && parts[i+1].Op == syntax.OpEndText && isRepeat(part) {
			if pair := sequenceOf(part.Sub[0]); len(pair) == 2 && isCharacter(pair[1]) && !mayBeEmpty(pair[0]) {
				lookahead, between = pair[0], pair[1].String()+"*"
			}
		}
		if lookahead.Name != lookaheadName {
			continue
		}
		if !endsInOnePlace(parts[:i]) {
			return e, false
		}
		before := &syntax.Regexp{Op: syntax.OpConcat, Sub: parts[1:i]}
		exceptions = append(exceptions, before.String()+between+"(?:"+lookahead.Sub[0].String()+")")
		// Repeating the lookahead zero times disables it, but keeps the numbers of its groups, and so of all later groups.
		*lookahead = syntax.Regexp{Op: syntax.OpRepeat, Sub: slices.Clone(lookahead.Sub)}
	}
	if len(exceptions) != count || parts[0].Op != syntax.OpBeginText {
		return e, false
	}
	var exceptErr error
	e.pattern, err = regexp.Compile(tree.String())
	e.except, exceptErr = regexp.Compile("^(?:" + strings.Join(exceptions, "|") + ")")
	return e, err == nil && exceptErr == nil
}

// sequenceOf returns the parts that an expression matches one after the other. A lookahead is one part.
func sequenceOf(re *syntax.Regexp) (parts []*syntax.Regexp) {
	if re.Op != syntax.OpConcat && re.Op != syntax.OpCapture || re.Name == lookaheadName {
		return []*syntax.Regexp{re}
	}
	for _, sub := range re.Sub {
		parts = append(parts, sequenceOf(sub)...)
	}
	return parts
}

// endsInOnePlace reports whether a sequence matches at most one prefix of any path. It is
// conservative, and may return false for such a sequence.
func endsInOnePlace(parts []*syntax.Regexp) bool {
	for i, part := range parts {
		switch {
		case part.Op == syntax.OpLiteral, part.Op == syntax.OpBeginText, part.Op == syntax.OpEndText, isCharacter(part):
		case part.Op == syntax.OpRepeat && part.Min == part.Max && (part.Max == 0 || endsInOnePlace(sequenceOf(part.Sub[0]))):
		case part.Op == syntax.OpAlternate && areExclusive(part.Sub):
		case isRepeat(part) && lacksSlash(part.Sub[0]) && i+1 < len(parts) && endsSegment(parts[i+1]):
		default:
			return false
		}
	}
	return len(parts) > 0
}

// areExclusive reports whether at most one option of an alternation can match: each is the path's end or a literal, and
// no two literals have the same first character.
func areExclusive(options []*syntax.Regexp) bool {
	initials := map[string]bool{}
	for _, option := range options {
		initial := strings.ToUpper(string(option.Rune[:min(len(option.Rune), 1)]))
		if option.Op != syntax.OpLiteral && option.Op != syntax.OpEndText || initials[initial] {
			return false
		}
		initials[initial] = true
	}
	return true
}

// mayBeEmpty reports whether an expression may match without taking a character.
func mayBeEmpty(re *syntax.Regexp) bool {
	switch re.Op {
	case syntax.OpLiteral, syntax.OpCharClass, syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return false
	case syntax.OpConcat:
		return !slices.ContainsFunc(re.Sub, func(part *syntax.Regexp) bool { return !mayBeEmpty(part) })
	case syntax.OpAlternate, syntax.OpCapture, syntax.OpPlus:
		return slices.ContainsFunc(re.Sub, mayBeEmpty)
	default:
		return re.Op != syntax.OpRepeat || re.Min == 0 || mayBeEmpty(re.Sub[0])
	}
}

func isRepeat(re *syntax.Regexp) bool { return re.Op == syntax.OpStar || re.Op == syntax.OpPlus }

func isCharacter(re *syntax.Regexp) bool {
	return re.Op == syntax.OpCharClass || re.Op == syntax.OpAnyChar
}

func lacksSlash(class *syntax.Regexp) bool {
	for bounds := range slices.Chunk(class.Rune, 2) {
		if class.Op == syntax.OpCharClass && bounds[0] <= '/' && '/' <= bounds[1] {
			return false
		}
	}
	return class.Op == syntax.OpCharClass
}

// endsSegment reports whether an expression matches only at a slash or at the path's end.
func endsSegment(re *syntax.Regexp) bool {
	if re.Op == syntax.OpAlternate {
		return !slices.ContainsFunc(re.Sub, func(option *syntax.Regexp) bool { return !endsSegment(option) })
	}
	return re.Op == syntax.OpEndText || re.Op == syntax.OpLiteral && re.Rune[0] == '/'
}
