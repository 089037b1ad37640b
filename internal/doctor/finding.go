package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// level is what a finding means for the operator. Its value is its label.
type level string

const (
	levelFine      level = "ok"
	levelUnchecked level = "skip"
	// levelWarning is for what works, but worse than it could or not for long.
	levelWarning level = "warn"
	// levelProblem is for what stops lbd, or loses traffic or a backend.
	levelProblem level = "FAIL"
)

// finding is one thing that a check saw.
type finding struct {
	level level
	// subjects names the backends or interfaces that it is true of, if any.
	subjects []string
	cause    string
	// fix is the next step in words, and commands take it.
	fix      string
	commands []string
}

func fine(format string, args ...any) finding {
	return finding{level: levelFine, cause: fmt.Sprintf(format, args...)}
}

func unchecked(format string, args ...any) finding {
	return finding{level: levelUnchecked, cause: fmt.Sprintf(format, args...)}
}

func warning(format string, args ...any) finding {
	return finding{level: levelWarning, cause: fmt.Sprintf(format, args...)}
}

func problem(format string, args ...any) finding {
	return finding{level: levelProblem, cause: fmt.Sprintf(format, args...)}
}

func (f finding) about(subject string) finding {
	f.subjects = []string{subject}
	return f
}

func (f finding) fixedBy(fix string, commands ...string) finding {
	f.fix, f.commands = fix, commands
	return f
}

// mildIf makes a warning of a problem that does no harm for now.
func (f finding) mildIf(harmless bool) finding {
	if harmless && f.level == levelProblem {
		f.level = levelWarning
	}
	return f
}

// refusals makes a problem of each line of one of lbd's own errors, which end in
// "; the next step".
func refusals(err error) (found []finding) {
	if err == nil {
		return nil
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		cause, fix, ok := strings.Cut(line, "; ")
		if ok && fix != "" {
			fix = sentence(fix)
		}
		found = append(found, problem("%s", cause).fixedBy(fix))
	}
	return found
}

// sentence turns the advice at the end of an error into a sentence, with a capital and a full stop.
func sentence(step string) string { return strings.ToUpper(step[:1]) + step[1:] + "." }

// orElse returns found, or if that is empty, the word that all is well.
func orElse(found []finding, well finding) []finding {
	if len(found) == 0 {
		return []finding{well}
	}
	return found
}

// merged joins the findings that differ only in their subjects, so that a hundred
// backends with one fault take one entry.
func merged(found []finding) (joined []finding) {
	places := map[string]int{}
	for _, f := range found {
		key := fmt.Sprintf("%s %q %q %q", f.level, f.cause, f.fix, f.commands)
		place, seen := places[key]
		switch {
		case !seen:
			places[key], joined = len(joined), append(joined, f)
		case len(f.subjects) > 0 && !slices.Contains(joined[place].subjects, f.subjects[0]):
			joined[place].subjects = slices.Concat(joined[place].subjects, f.subjects)
		}
	}
	return joined
}

// list names the first few of some things.
func list(names []string) string {
	const most = 6
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ", "), len(names)-most+1)
	}
	return strings.Join(names, ", ")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// word makes text one word of a shell command.
func word(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
