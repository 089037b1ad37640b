package faults

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// The log's messages for the start and the end of a failure.
const (
	failureBegins    = `level=WARN msg="traffic is failing"`
	redispatchBegins = `level=WARN msg="a backend is failing, and others serve its clients"`
	failurePasses    = `msg="the failure has passed"`
)

// report is what an operator must be told of a fault.
type report struct {
	reason admin.FailureReason
	// backend is empty for a fault of the whole node.
	backend string
	// cause and fix are words that the explanation must have.
	cause, fix string
	alert      string
	// redispatched is set if other backends serve the clients.
	redispatched bool
}

// in returns nil if a status has the failure in the given state.
func (r report) in(status admin.Status, active bool) error {
	if !slices.ContainsFunc(status.Failures, func(f admin.Failure) bool {
		return f.Reason == r.reason && f.Active == active && f.Redispatched == r.redispatched && f.BackendList() == r.backend && f.Count > 0
	}) {
		return fmt.Errorf("the failures are %+v, want %s of %q with active %v", status.Failures, r.reason, r.backend, active)
	}
	return nil
}

// severity is how the log, `lbd status` and `lbd doctor` mark the fault.
func (r report) severity() (logged, heading, verdict string) {
	if r.redispatched {
		return redispatchBegins, "WARNING", rig.LevelWarn
	}
	return failureBegins, "FAILING", rig.LevelFail
}

// expectReports repeats a client's attempt until the status, the log, the metrics and doctor all name the
// faults. The alerts do not depend on the mode, so Prometheus runs in only one mode.
func expectReports(f *rig.FaultRig, reports []report, try func() error) {
	t := f.T
	t.Helper()
	rig.During(t, func() {
		for _, r := range reports {
			eventually.Succeeds(t, rig.Patience, func() error { return r.in(f.Status(), true) })
			logged, _, _ := r.severity()
			f.AwaitLog(logged, "reason="+string(r.reason), r.backend, r.cause, r.fix)
		}
		text, printed, doctor := f.MustRun("status"), f.PrintedStatus(), f.RunDoctor(f.Command("doctor"))
		t.Logf("lbd status said:\n%s", text)
		for _, r := range reports {
			rig.Check(t, r.in(printed, true))
			_, heading, verdict := r.severity()
			expectSection(f.Rig, text, heading, r.backend, r.cause, r.fix)
			doctor.Expect(verdict, "lbd", r.backend, r.cause, r.fix)
		}
		if len(printed.Failures) != len(reports) {
			t.Errorf("lbd blames more than the faults: %+v", printed.Failures)
		}
		if f.Config.Mode != rig.UsualMode {
			return
		}
		p := f.StartPrometheus()
		for _, r := range reports {
			// Pending is enough, since the rules' own tests cover the timing. An alert that
			// has only one cause has no label for it.
			p.Await(fmt.Sprintf(`ALERTS{alertname=%q, reason=~"%s|", backend=%q}`, r.alert, r.reason, r.backend))
		}
	}, func() error {
		time.Sleep(50 * time.Millisecond)
		return try()
	})
}

// expectSection looks for one paragraph of `lbd status` that has all the words.
func expectSection(r *rig.Rig, text string, words ...string) {
	r.T.Helper()
	if !slices.ContainsFunc(strings.Split(text, "\n\n"), func(section string) bool { return rig.ContainsAll(section, words...) }) {
		r.T.Errorf("no part of lbd status has %q:\n%s", words, text)
	}
}

// expectCleared checks that the reports end after the faults are repaired. It then restarts lbd, which
// inherits their counters.
func expectCleared(f *rig.FaultRig, reports []report) {
	t := f.T
	t.Helper()
	for _, r := range reports {
		eventually.Succeeds(t, rig.Patience, func() error { return r.in(f.Status(), false) })
		f.AwaitLog(failurePasses, "reason="+string(r.reason), r.backend)
		expectSection(f.Rig, f.MustRun("status"), "passed", r.backend, r.cause)
	}
	f.RunDoctor(f.Command("doctor")).Expect(rig.LevelOK, "lbd", "running")
	if n := failuresLogged(f); n != len(reports) {
		t.Errorf("the log tells of %d failures, want %d", n, len(reports))
	}

	if f.Config.Mode.Hook == l4.HookUserspace {
		return // Only the kernel's counters outlive the process.
	}
	_ = f.LBD.Stop(syscall.SIGKILL)
	rig.Check(t, os.Truncate(f.Log, 0))
	f.Restart()
	for _, r := range reports {
		m, reason := f.Metrics(), fmt.Sprintf("reason=%q", r.reason)
		if m.Sum("lbd_l4_drops_total", reason)+m.Sum("lbd_l4_backend_failures_total", reason) == 0 {
			t.Errorf("the new lbd did not inherit the count of %s", r.reason)
		}
	}
	time.Sleep(time.Second) // lbd reads its counters five times meanwhile.
	expectNoFailure(f)
}

func failuresLogged(f *rig.FaultRig) int {
	f.T.Helper()
	text, err := os.ReadFile(f.Log)
	rig.Check(f.T, err)
	return strings.Count(string(text), failureBegins) + strings.Count(string(text), redispatchBegins)
}

func expectNoFailure(f *rig.FaultRig) {
	f.T.Helper()
	if failures, logged := f.Status().Failures, failuresLogged(f); len(failures) > 0 || logged > 0 {
		f.T.Errorf("with no fault, lbd has logged %d failures and reports %+v", logged, failures)
	}
}
