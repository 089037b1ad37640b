package soak

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

// soakFreeze lasts from just before a SIGSTOP until just after the SIGCONT.
type soakFreeze struct {
	backend     string
	from, until time.Time
}

// soakRestart holds when lbd got SIGTERM, when it closed its listeners, and when the next was ready.
type soakRestart struct{ signalled, closed, ready time.Time }

// explains reports whether a request may have failed by the restart. One that no backend got may
// have met the closed listeners, or an idle HTTP/1.1 connection that lbd had closed.
func (r soakRestart) explains(q *soakRequest, trace soakTrace) bool {
	switch wasIdle := q.http1 && q.path.tier == rig.TierL7 && q.previous != ""; {
	case len(trace) > 0 || !q.path.throughProcess() || q.connected.After(r.ready) || q.hung() || errors.Is(q.err, errSoakWrongAnswer):
		return false
	case wasIdle:
		return q.ended.After(r.signalled)
	}
	return q.ended.After(r.closed)
}

// soakTrace holds the backends that recorded each stage of a request, once for each time.
type soakTrace map[soakStage][]string

func (s *soak) readRecords(requests []*soakRequest) []soakTrace {
	s.T.Helper()
	trails := make([]soakTrace, len(requests))
	for _, name := range slices.Concat(soakBackends, soakPods) {
		text, err := os.ReadFile(s.recordsOf(name))
		rig.Check(s.T, err)
		for line := range strings.Lines(string(text)) {
			var (
				stage soakStage
				id    int
				at    int64
			)
			if _, err := fmt.Sscan(line, &stage, &id, &at); err != nil || id >= len(requests) {
				s.T.Fatalf("%s recorded %q, which is no request of this run", name, line)
			}
			// A backend that thaws answers what its clients have long given up.
			if stage == soakAnswered && at > requests[id].ended.UnixNano() {
				continue
			}
			if trails[id] == nil {
				trails[id] = soakTrace{}
			}
			trails[id][stage] = append(trails[id][stage], name)
		}
	}
	return trails
}

// soakOutcome is the explanation that was found for a request's result.
type soakOutcome string

const (
	soakRanOnce   soakOutcome = "ran once"
	soakRetried   soakOutcome = "retried by its policy"
	soakFrozen    soakOutcome = "failed on a frozen backend"
	soakRestarted soakOutcome = "failed as lbd restarted"
	soakLost      soakOutcome = "lost as lbd was replaced"
	soakDenied    soakOutcome = "refused by a filter"
	soakBroken    soakOutcome = "broke a promise"
)

func (q *soakRequest) mayBeRetried() bool {
	return q.path.tier == rig.TierL7 && q.path.kind != soakCluster && q.retryRoute && q.method == http.MethodGet
}

func (q *soakRequest) hung() bool {
	return errors.Is(q.err, os.ErrDeadlineExceeded) || errors.Is(q.err, context.DeadlineExceeded)
}

// frozenUnder returns the backends that had the request, and were frozen while it was open.
// At L4 a connection has one backend, and is reset as a whole. It may have been any backend that left a handshake unanswered.
func (q *soakRequest) frozenUnder(trace soakTrace, freezes []soakFreeze) (frozen []string) {
	for _, f := range freezes {
		had := slices.Contains(trace[soakArrived], f.backend) && q.began.Before(f.until) ||
			q.path.tier == rig.TierL4 && (q.previous == f.backend || errors.Is(q.err, errSoakHandshake)) && q.connected.Before(f.until)
		if had && q.ended.After(f.from) {
			frozen = append(frozen, f.backend)
		}
	}
	return frozen
}

// judge classifies a request, and returns an error if lbd has broken one of its guarantees.
func (s *soak) judge(q *soakRequest, trace soakTrace) (soakOutcome, error) {
	if q.path.kind == soakFiltered {
		if err := s.side.judge(q, trace); err != nil {
			return "", err
		}
	}
	runs, frozen := trace[soakRan], q.frozenUnder(trace, s.freezes)
	isFrozen := func(name string) bool { return slices.Contains(frozen, name) }
	sound := slices.DeleteFunc(slices.Clone(runs), func(name string) bool { return name == q.refuser || isFrozen(name) })
	switch {
	case len(runs) > 1 && !q.mayBeRetried():
		return "", errors.New("ran more than once, with no policy for that")
	case len(runs) > 1+soakAttempts:
		return "", errors.New("ran more often than its policy allows")
	case len(sound) > 1:
		return "", errors.New("ran again, though its backend neither refused it nor froze")
	case q.err == nil && q.denied:
		return soakDenied, nil
	case q.err == nil && !slices.Contains(runs, q.backend):
		return "", fmt.Errorf("has an answer from %q, where it never ran", q.backend)
	case q.err == nil && q.refused && q.mayBeRetried():
		return "", errors.New("got a 503 that its policy retries")
	case q.err == nil && len(runs) > 1:
		return soakRetried, nil
	case q.err == nil:
		return soakRanOnce, nil
	case slices.ContainsFunc(s.replacements, func(r soakReplacement) bool { return r.explainsLoss(q) }):
		return soakLost, nil
	case slices.ContainsFunc(s.restarts, func(r soakRestart) bool { return r.explains(q, trace) }):
		return soakRestarted, nil
	case len(frozen) == 0 || errors.Is(q.err, errSoakWrongAnswer):
		return "", fmt.Errorf("failed: %w", q.err)
	case q.hung() && q.path.kind != soakUDP: // Nothing can tell a UDP client that its backend is frozen.
		return "", fmt.Errorf("was left hanging: %w", q.err)
	case q.mayBeRetried() && !slices.ContainsFunc(trace[soakAnswered], isFrozen):
		return "", fmt.Errorf("failed, though a retry was due: %w", q.err)
	}
	return soakFrozen, nil
}

// account judges each request by the backends' records.
func (s *soak) account(requests []*soakRequest) {
	s.T.Helper()
	const shownForEachPath = 5
	tally, totals := map[string]map[soakOutcome]int{}, map[soakOutcome]int{}
	for id, trace := range s.readRecords(requests) {
		q := requests[id]
		if tally[q.path.name] == nil {
			tally[q.path.name] = map[soakOutcome]int{}
		}
		verdict, err := s.judge(q, trace)
		if err != nil {
			if verdict = soakBroken; tally[q.path.name][verdict] < shownForEachPath {
				s.T.Errorf("%v %v; the backends recorded %v", q, err, trace)
			}
		}
		tally[q.path.name][verdict]++
		totals[verdict]++
	}
	for _, path := range s.paths() {
		if s.T.Logf("%-12s %v", path.name, tally[path.name]); tally[path.name][soakRanOnce] == 0 {
			s.T.Errorf("no request took the path %s", path.name)
		}
	}
	if err := s.side.judgeAll(requests); err != nil {
		s.T.Error(err)
	}
	s.T.Logf("%d requests: %v", len(requests), totals)
	for _, verdict := range []soakOutcome{soakRanOnce, soakRetried, soakFrozen} {
		if totals[verdict] == 0 {
			s.T.Errorf("no request %s, so the run proves too little", verdict)
		}
	}
}
