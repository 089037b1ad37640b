package l4

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/rig"
)

// runningTrace is an `lbd trace` whose output and errors go to one file.
type runningTrace struct {
	*lab.Process
	t      *testing.T
	output string
}

// startTrace returns once a trace is on. It tries again while an earlier trace is still ending.
func startTrace(r *rig.Rig, args ...string) runningTrace {
	r.T.Helper()
	trace := runningTrace{t: r.T, output: filepath.Join(r.T.TempDir(), "trace")}
	eventually.Succeeds(r.T, rig.Patience, func() error {
		file, err := os.Create(trace.output)
		rig.Check(r.T, err)
		defer file.Close()
		cmd := r.Command(append([]string{"trace"}, args...)...)
		cmd.Stdout, cmd.Stderr = file, file
		trace.Process, err = r.Node.Start(cmd)
		rig.Check(r.T, err)
		if text := trace.await(`\n`); !strings.HasPrefix(text, "Tracing") {
			return fmt.Errorf("lbd trace said %q", text)
		}
		return nil
	})
	return trace
}

// await waits until the output matches a pattern, and returns it.
func (trace runningTrace) await(pattern string) (output string) {
	trace.t.Helper()
	eventually.Succeeds(trace.t, rig.Patience, func() error {
		text, err := os.ReadFile(trace.output)
		if output = string(text); err == nil && !regexp.MustCompile(pattern).Match(text) {
			return fmt.Errorf("the trace lacks %q:\n%s", pattern, text)
		}
		return err
	})
	return output
}

func TestTrace(t *testing.T) {
	rig.Parallel(t)
	u := rig.NewUpgradeRig(rig.New(t, rig.UsualMode))
	r := u.Rig
	r.Config.L7, r.Config.Port = nil, rig.EchoPort
	r.Reload()
	r.AwaitState(rig.Ready, "b1", "b2", "b3")
	conns := r.Open(2)
	client, listen := conns[0].LocalAddr().String(), conns[0].RemoteAddr().String()

	// The text has one client's packets, in both directions.
	text := startTrace(r, "service", "--client", client)
	if output, status := r.Run(r.Command("trace")); status != 1 || !strings.Contains(output, "another trace is running") {
		t.Errorf("a second trace: exit status %d, and %q", status, output)
	}
	rig.Check(t, conns[1].Ping())
	rig.Check(t, conns[0].Ping())
	text.await(`service eth0/xdp ` + client + ` > ` + listen + ` tcp \[P\.\] seq \d+ ack \d+ length 2: forward nat ` + rig.NodeIP + `:\d+ > 10.0.0.1\d:7000\n`)
	output := text.await(`length 5: forward nat ` + listen + ` > ` + client + `\n`)
	if strings.Contains(output, conns[1].LocalAddr().String()) {
		t.Errorf("the trace shows another client:\n%s", output)
	}

	// Only one trace runs at a time, so the start of the next shows that SIGKILL turned this one off.
	_ = text.Stop(os.Kill)
	file := filepath.Join(r.Logs, "trace.pcapng")
	rig.Check(t, os.WriteFile(file, []byte("an earlier capture that anyone may read"), 0o644))
	capture := startTrace(r, "--write", file)
	info, err := os.Stat(file)
	rig.Check(t, err)
	if info.Mode() != 0o600 {
		t.Errorf("the capture has mode %v, so other users can read the clients' data", info.Mode())
	}
	c := r.Open(1)[0]
	rig.Check(t, capture.Stop(os.Interrupt))
	capture.await(`Packets: [1-9]\d* traced, 0 missed`)
	fields, err := rig.Installed(t, "tshark", "-n", "-r", file, "-o", "tcp.check_checksum:TRUE", "-Y", "tcp.len > 0", "-T", "fields",
		"-e", "frame.packet_flags_direction", "-e", "ip.dst", "-e", "tcp.checksum.status", "-e", "tcp.payload", "-e", "frame.comment", "-e", "frame.time_epoch").Output()
	rig.Check(t, err)
	const in, out, line = "1", "2", `0x0*%s\t%s\t1\t%x\tservice eth0/xdp: forward nat .*\t(\d+)\.\d+\n`
	question, answer := "hello\n", c.Backend+" hello\n"
	match := regexp.MustCompile("^" + fmt.Sprintf(line, in, rig.VIP, question) + fmt.Sprintf(line, out, `10.0.0.1\d`, question) +
		fmt.Sprintf(line, in, rig.NodeIP, answer) + fmt.Sprintf(line, out, rig.ClientIP, answer) + "$").FindSubmatch(fields)
	if match == nil {
		t.Fatalf("tshark read:\n%s", fields)
	}
	var seconds int64
	if _, err := fmt.Sscan(string(match[1]), &seconds); err != nil || time.Since(time.Unix(seconds, 0)).Abs() > rig.Patience {
		t.Errorf("the first frame is from %v (%v)", time.Unix(seconds, 0), err)
	}

	// The new process has programs of its own, so a handover ends the trace instead of leaving it silent.
	text = startTrace(r)
	u.HandOver()
	text.await(`missed.\nthe trace has ended: .*handed over`)
	if text.Wait() == nil {
		t.Error("the trace that a handover ended exited with 0")
	}
}
