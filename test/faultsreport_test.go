package test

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
		return redispatchBegins, "WARNING", diagnosedWarning
	}
	return failureBegins, "FAILING", diagnosedProblem
}

// expectReports has a client try again and again, until each place names the faults.
// The alerts do not depend on the mode, so Prometheus runs in one alone.
func (f *faultRig) expectReports(reports []report, try func() error) {
	t := f.t
	t.Helper()
	during(t, func() {
		for _, r := range reports {
			eventually.Succeeds(t, patience, func() error { return r.in(f.status(), true) })
			logged, _, _ := r.severity()
			f.awaitLog(logged, "reason="+string(r.reason), r.backend, r.cause, r.fix)
		}
		text, printed, doctor := f.mustRun("status"), f.printedStatus(), f.doctorBy(f.command("doctor"))
		t.Logf("lbd status said:\n%s", text)
		for _, r := range reports {
			check(t, r.in(printed, true))
			_, heading, verdict := r.severity()
			f.expectSection(text, heading, r.backend, r.cause, r.fix)
			doctor.expect(verdict, "lbd", r.backend, r.cause, r.fix)
		}
		if len(printed.Failures) != len(reports) {
			t.Errorf("lbd blames more than the faults: %+v", printed.Failures)
		}
		if f.config.mode != usualMode {
			return
		}
		p := f.startPrometheus()
		for _, r := range reports {
			// Pending is enough, since the rules' own tests cover the timing. An alert that
			// has only one cause has no label for it.
			p.await(fmt.Sprintf(`ALERTS{alertname=%q, reason=~"%s|", backend=%q}`, r.alert, r.reason, r.backend))
		}
	}, func() error {
		time.Sleep(50 * time.Millisecond)
		return try()
	})
}

// expectSection looks for one paragraph of `lbd status` that has all the words.
func (r *rig) expectSection(text string, words ...string) {
	r.t.Helper()
	if !slices.ContainsFunc(strings.Split(text, "\n\n"), func(section string) bool { return holdsAll(section, words...) }) {
		r.t.Errorf("no part of lbd status has %q:\n%s", words, text)
	}
}

// expectToPass is called once the faults are mended. It ends with a restart, which
// inherits their counters.
func (f *faultRig) expectToPass(reports []report) {
	t := f.t
	t.Helper()
	for _, r := range reports {
		eventually.Succeeds(t, patience, func() error { return r.in(f.status(), false) })
		f.awaitLog(failurePasses, "reason="+string(r.reason), r.backend)
		f.expectSection(f.mustRun("status"), "passed", r.backend, r.cause)
	}
	f.doctorBy(f.command("doctor")).expect(diagnosedFine, "lbd", "running")
	if n := f.failuresLogged(); n != len(reports) {
		t.Errorf("the log tells of %d failures, want %d", n, len(reports))
	}

	if f.config.mode.hook == l4.HookUserspace {
		return // Only the kernel's counters outlive the process.
	}
	_ = f.lbd.Stop(syscall.SIGKILL)
	check(t, os.Truncate(f.log, 0))
	f.restart()
	for _, r := range reports {
		m, reason := f.metrics(), fmt.Sprintf("reason=%q", r.reason)
		if m.sum("lbd_l4_drops_total", reason)+m.sum("lbd_l4_backend_failures_total", reason) == 0 {
			t.Errorf("the new lbd did not inherit the count of %s", r.reason)
		}
	}
	time.Sleep(time.Second) // lbd reads its counters five times meanwhile.
	f.expectNoFailure()
}

func (f *faultRig) failuresLogged() int {
	f.t.Helper()
	text, err := os.ReadFile(f.log)
	check(f.t, err)
	return strings.Count(string(text), failureBegins) + strings.Count(string(text), redispatchBegins)
}

func (f *faultRig) expectNoFailure() {
	f.t.Helper()
	if failures, logged := f.status().Failures, f.failuresLogged(); len(failures) > 0 || logged > 0 {
		f.t.Errorf("with no fault, lbd has logged %d failures and reports %+v", logged, failures)
	}
}
