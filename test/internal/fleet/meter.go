package fleet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"time"
)

// AuditPolicy has an apiserver log what a [Meter] needs. Put it in a file.
const AuditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, namespaces: [` + Namespace + `]}]
`

// AuditFlags returns an apiserver's flags for [AuditPolicy] and a log of its own.
func AuditFlags(policyFile, logFile string) []string {
	// The size, in megabytes, keeps the log from being rotated.
	return []string{"--audit-policy-file=" + policyFile, "--audit-log-path=" + logFile, "--audit-log-maxsize=100000"}
}

// Meter counts a fleet's requests and watches at each server, from their audit
// logs. Those are exact, have times, outlive a restart, and cost far less than
// polling /metrics. It knows what it had read at the last [Meter.Update], and is
// not safe for concurrent use.
type Meter struct {
	servers []*auditLog
}

// auditLog is what one server has logged.
type auditLog struct {
	path string
	read int64
	// answered holds the end of each request that is not a watch.
	answered []time.Time
	// watches has audit IDs for keys.
	watches map[string]*period
}

// period has no end while it lasts.
type period struct{ from, to time.Time }

// NewMeter takes the path of each server's log. Results are in the same order.
func NewMeter(logFiles ...string) *Meter {
	m := &Meter{}
	for _, path := range logFiles {
		m.servers = append(m.servers, &auditLog{path: path, watches: map[string]*period{}})
	}
	return m
}

// Update reads what the servers have logged since the last call.
func (m *Meter) Update() error {
	for _, l := range m.servers {
		if err := l.update(); err != nil {
			return fmt.Errorf("read the audit log %s: %w", l.path, err)
		}
	}
	return nil
}

// Gone ends the watches of a server whose process has ended, since it may not
// have logged that.
func (m *Meter) Gone(server int) error {
	err, now := m.Update(), time.Now()
	for _, p := range m.servers[server].watches {
		if p.to.IsZero() {
			p.to = now
		}
	}
	return err
}

// Requests counts those answered between two times, without watches.
func (m *Meter) Requests(after, through time.Time) Load {
	load := make(Load, len(m.servers))
	for i, l := range m.servers {
		for _, t := range l.answered {
			if t.After(after) && !t.After(through) {
				load[i]++
			}
		}
	}
	return load
}

// Watches counts those that were open at a time.
func (m *Meter) Watches(at time.Time) Load {
	return m.countWatches(func(p *period) bool { return !p.from.After(at) && (p.to.IsZero() || p.to.After(at)) })
}

// WatchesEnded counts those that have ended since a time.
func (m *Meter) WatchesEnded(after time.Time) Load {
	return m.countWatches(func(p *period) bool { return p.to.After(after) })
}

func (m *Meter) countWatches(counts func(*period) bool) Load {
	load := make(Load, len(m.servers))
	for i, l := range m.servers {
		for _, p := range l.watches {
			if counts(p) {
				load[i]++
			}
		}
	}
	return load
}

// ServerOf finds the server that served a watch.
func (m *Meter) ServerOf(auditID string) (server int, ok bool) {
	for i, l := range m.servers {
		if l.watches[auditID] != nil {
			return i, true
		}
	}
	return 0, false
}

func (l *auditLog) update() error {
	file, err := os.Open(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // The server has yet to start.
	} else if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Seek(l.read, io.SeekStart); err != nil {
		return err
	}
	text, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		// A server killed as it wrote leaves half a line, and the next one goes on from there.
		whole := line[max(0, bytes.LastIndex(line, []byte(`{"kind":"Event",`))):]
		var e auditEvent
		if err := json.Unmarshal(whole, &e); err != nil {
			return err
		}
		l.enter(e)
		l.read += int64(len(line))
	}
	return nil
}

type auditEvent struct {
	AuditID, Stage, Verb, UserAgent string
	StageTimestamp                  time.Time
	ResponseStatus                  struct{ Code int }
}

func (l *auditLog) enter(e auditEvent) {
	switch {
	case e.UserAgent != userAgent:
	case e.Verb != "watch":
		l.answered = append(l.answered, e.StageTimestamp)
	case e.Stage == "ResponseStarted":
		if e.ResponseStatus.Code == http.StatusOK {
			l.watches[e.AuditID] = &period{from: e.StageTimestamp}
		}
	case l.watches[e.AuditID] != nil:
		l.watches[e.AuditID].to = e.StageTimestamp
	}
}
