package cli

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/test/internal/rig"
)

// demo is a running `lbd demo`.
type demo struct {
	rig     *rig.Rig
	cmd     *exec.Cmd
	process *lab.Process
	lines   *bufio.Scanner
	output  string

	before rig.NodeState
	// lbd is the demo's child, and programs the BPF programs that it holds.
	lbd      int
	programs []ebpf.ProgramID
}

// startDemo returns once the clients are at work. The rig's node stands for the
// user's machine, and the rig's directory for its /tmp.
func startDemo(t *testing.T, cmd *exec.Cmd) *demo {
	t.Helper()
	r := rig.New(t, rig.UsualMode)
	d := &demo{rig: r, cmd: cmd, before: r.NodeState()}
	output, input, err := os.Pipe()
	rig.Check(t, err)
	t.Cleanup(func() { output.Close() })
	rig.Check(t, output.SetDeadline(time.Now().Add(time.Minute)))
	d.lines = bufio.NewScanner(output)

	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "TMPDIR="+r.Dir), input, input
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true // as a shell would
	d.process, err = r.Node.Start(cmd)
	rig.Check(t, err)
	rig.Check(t, input.Close())

	d.readUntil("web-1 is restarting")
	d.lbd = childOf(t, d.process.Pid)
	for _, id := range matches(t, fmt.Sprintf("/proc/%d/fdinfo/*", d.lbd), `prog_id:\s+(\d+)`) {
		d.programs = append(d.programs, ebpf.ProgramID(id))
	}
	return d
}

func (d *demo) readUntil(text string) {
	d.rig.T.Helper()
	for d.lines.Scan() {
		d.output += d.lines.Text() + "\n"
		if strings.Contains(d.lines.Text(), text) {
			return
		}
	}
	d.rig.T.Fatalf("the demo did not say %q (%v):\n%s", text, d.lines.Err(), d.output)
}

// finish checks how the demo ends, and that it leaves nothing behind.
func (d *demo) finish(exitStatus int, patterns ...string) {
	t := d.rig.T
	t.Helper()
	for d.lines.Scan() {
		d.output += d.lines.Text() + "\n"
	}
	t.Logf("the demo said:\n%s", d.output)
	rig.Check(t, d.lines.Err())
	if err := d.process.Wait(); d.cmd.ProcessState.ExitCode() != exitStatus {
		t.Errorf("it ended with %v, want exit status %d", err, exitStatus)
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(d.output) {
			t.Errorf("nothing in that matches %q", pattern)
		}
	}

	d.rig.ExpectNodeState(d.before)
	if err := unix.Kill(d.lbd, 0); err == nil {
		t.Errorf("its lbd, process %d, still runs", d.lbd)
	}
	for _, id := range d.programs {
		eventually.Succeeds(t, rig.Patience, func() error {
			if program, err := ebpf.NewProgramFromID(id); err == nil {
				defer program.Close()
				return fmt.Errorf("%v is still loaded", program)
			}
			return nil
		})
	}
}

// childOf returns the only child of a process.
func childOf(t *testing.T, parent int) int {
	t.Helper()
	children := matches(t, "/proc/[0-9]*/stat", fmt.Sprintf(`^(\d+) \(.*\) \S %d `, parent))
	if len(children) != 1 {
		t.Fatalf("process %d has the children %v, want one", parent, children)
	}
	return children[0]
}

// matches returns the number that pattern captures in each file that has one.
func matches(t *testing.T, glob, pattern string) (numbers []int) {
	t.Helper()
	paths, err := filepath.Glob(glob)
	rig.Check(t, err)
	re := regexp.MustCompile(pattern)
	for _, path := range paths {
		content, _ := os.ReadFile(path) // Files in /proc come and go.
		if match := re.FindSubmatch(content); match != nil {
			number, err := strconv.Atoi(string(match[1]))
			rig.Check(t, err)
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func demoCommand() *exec.Cmd { return exec.Command(rig.Binary(), "demo") }

var wholeDemo = []string{
	`web-1 +0% draining`, `web-2 +0% draining`, `web-3 +0% draining`,
	`web-3 is back\n(.*\n)*.*web-3 +[23]\d% ready`,
	`\n[1-9]\d{3,} requests sent, 0 failed\n`,

	// These allow at least five standard deviations.
	`weight +0 +░+ +0% of 1200 `,
	`weight +0 +X-Canary: always +█+ 100% of 1200 `,
	`weight +10 .* ([5-9]|1[0-5])% of 1200 `,
	`weight +50 .* (4[2-9]|5[0-8])% of 1200 `,
	`weight 100 .* 100% of 1200 `,

	// The minimum rate adds a few retries to the budget's 1.25.
	`budget 100% .* 4\.00× load: 1200 requests, 4800 tries, 0 retries denied`,
	`budget +20% .* 1\.([23]\d)× load: 1200 requests, \d+ tries, 1\d{3} retries denied`,

	`\nIn all, apart from the storm: [1-9]\d{3,} requests sent, 0 failed\n$`,
}

func TestDemoPlaysBehindXDP(t *testing.T) {
	rig.Parallel(t)
	d := startDemo(t, demoCommand())
	if len(d.programs) == 0 {
		t.Error("the demo's lbd holds no BPF program")
	}
	d.finish(0, append(wholeDemo, "native XDP")...)
}

func TestDemoWithoutRootSaysSoAndUsesLoopback(t *testing.T) {
	labtest.NeedRoot(t)
	startDemo(t, rig.AsNobody(t, demoCommand())).finish(0, append(wholeDemo, "Without root.*hook: userspace")...)
}

func TestDemoCleansUpAfterCtrlC(t *testing.T) {
	rig.Parallel(t)
	for act, cue := range map[string]string{"roll": "web-1", "canary": "X-Canary: always"} {
		t.Run(act, func(t *testing.T) {
			d := startDemo(t, demoCommand())
			d.readUntil(cue)
			rig.Check(t, unix.Kill(-d.process.Pid, unix.SIGINT))
			d.finish(1, `requests sent, 0 failed\ninterrupt`)
		})
	}
}

func TestDemoReportsFailedRequests(t *testing.T) {
	labtest.NeedRoot(t)
	d := startDemo(t, rig.AsNobody(t, demoCommand()))
	// Proxied connections end with lbd.
	rig.Check(t, unix.Kill(d.lbd, unix.SIGKILL))
	d.finish(1, `requests sent, [1-9]\d* failed`, "no request should fail", "`lbd run` ended too soon")
}
