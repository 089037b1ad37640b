package test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
)

// The levels of `lbd doctor`, as users see them.
const (
	diagnosedFine      = "ok"
	diagnosedUnchecked = "skip"
	diagnosedWarning   = "warn"
	diagnosedProblem   = "FAIL"
)

// diagnosis is one entry of a report. Its text includes the fix.
type diagnosis struct {
	level, topic, text string
	commands           []string
}

// checkup is what `lbd doctor` printed.
type checkup struct {
	rig     *rig
	output  string
	entries []diagnosis
}

var (
	entryLine   = regexp.MustCompile(`^(ok|skip|warn|FAIL) +(\S.{12}) (.*)`)
	commandLine = regexp.MustCompile(`^ {22}(\S.*)`)
)

// doctor saves the config, and examines the node.
func (r *rig) doctor() checkup {
	r.t.Helper()
	r.saveConfig()
	return r.doctorBy(r.command("doctor"))
}

// doctorBy also holds the exit status to the report.
func (r *rig) doctorBy(cmd *exec.Cmd) checkup {
	r.t.Helper()
	output, exitStatus := r.run(cmd)
	r.t.Logf("lbd doctor said:\n%s", output)
	c := checkup{rig: r, output: output}
	for line := range strings.SplitSeq(output, "\n") {
		if match := entryLine.FindStringSubmatch(line); match != nil {
			c.entries = append(c.entries, diagnosis{level: match[1], topic: strings.TrimSpace(match[2]), text: match[3]})
		} else if len(c.entries) > 0 && strings.HasPrefix(line, " ") {
			last := &c.entries[len(c.entries)-1]
			last.text += "\n" + strings.TrimSpace(line)
			if match := commandLine.FindStringSubmatch(line); match != nil {
				last.commands = append(last.commands, match[1])
			}
		}
	}
	if want := min(len(c.at(diagnosedProblem)), 1); exitStatus != want || len(c.entries) == 0 {
		r.t.Fatalf("exit status %d with %d entries, want %d", exitStatus, len(c.entries), want)
	}
	return c
}

func (c checkup) at(levels ...string) []diagnosis {
	return slices.DeleteFunc(slices.Clone(c.entries), func(d diagnosis) bool { return !slices.Contains(levels, d.level) })
}

// complaints leaves out what is the machine's own affair, such as an interpreter for BPF.
func (c checkup) complaints() []diagnosis {
	return slices.DeleteFunc(c.at(diagnosedWarning, diagnosedProblem), func(d diagnosis) bool {
		return d.topic == "kernel" && d.level == diagnosedWarning
	})
}

func (c checkup) expectCalm() checkup {
	c.rig.t.Helper()
	if found := c.complaints(); len(found) > 0 {
		c.rig.t.Fatalf("doctor complains of a healthy node: %q", found)
	}
	return c
}

// expect returns the entry that has all the words.
func (c checkup) expect(level, topic string, words ...string) diagnosis {
	c.rig.t.Helper()
	for _, d := range c.at(level) {
		if d.topic == topic && !slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(d.text, w) }) {
			return d
		}
	}
	c.rig.t.Fatalf("no entry %q of %q has %q", level, topic, words)
	return diagnosis{}
}

// expectOnly is expect for a fault that must be named once, and nothing else blamed.
func (c checkup) expectOnly(level, topic string, words ...string) diagnosis {
	c.rig.t.Helper()
	if found := c.complaints(); len(found) != 1 {
		c.rig.t.Fatalf("one fault drew %d complaints: %q", len(found), found)
	}
	return c.expect(level, topic, words...)
}

// shell runs command lines on a host.
func (r *rig) shell(host *lab.Host, lines ...string) {
	r.t.Helper()
	for _, program := range []string{"ip", "sysctl"} {
		if _, err := exec.LookPath(program); err != nil {
			labtest.Skip(r.t, program+" is not on PATH; install iproute2 and procps")
		}
	}
	on := *r
	on.node = host
	if output, exitStatus := on.run(exec.Command("sh", "-ec", strings.Join(lines, "\n"))); exitStatus != 0 {
		r.t.Fatalf("%q on %s: exit status %d:\n%s", lines, host, exitStatus, output)
	}
}

// paste runs a fix on a host, and expects that to leave nothing wrong.
func (r *rig) paste(host *lab.Host, d diagnosis) {
	r.t.Helper()
	if len(d.commands) == 0 {
		r.t.Fatalf("no command to paste: %s", d.text)
	}
	r.shell(host, d.commands...)
	r.doctorBy(r.command("doctor")).expectCalm()
}

// editConfig saves the config with replacements, for the keys that the rig lacks.
func (r *rig) editConfig(oldAndNew ...string) *exec.Cmd {
	r.t.Helper()
	r.write(configName, []byte(strings.NewReplacer(oldAndNew...).Replace(string(r.config.yaml()))))
	return r.command("doctor")
}
