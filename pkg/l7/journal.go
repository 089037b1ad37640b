package l7

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	// journalBacklog is how many records may wait for a slow log.
	journalBacklog = 4096
	// maxLogged bounds each text that a client chose.
	maxLogged = 2048
	// warnEvery is how often the failures of one backend are logged, and those of all clients.
	warnEvery = 10 * time.Second
)

// journal logs for the workers, which must not block. When the log cannot keep up
// it drops records, and says how many.
type journal struct {
	logger   *slog.Logger
	records  chan slog.Record
	dropped  atomic.Uint64
	refusals *rate.Limiter
	close    func()
}

func newJournal(logger *slog.Logger) *journal {
	if logger == nil {
		logger = slog.Default()
	}
	j := &journal{logger: logger, refusals: newWarnings()}
	j.records = make(chan slog.Record, journalBacklog)
	var writer sync.WaitGroup
	writer.Go(j.write)
	j.close = sync.OnceFunc(func() {
		close(j.records)
		writer.Wait()
	})
	return j
}

func (j *journal) write() {
	for record := range j.records {
		_ = j.logger.Handler().Handle(context.Background(), record)
		if len(j.records) == 0 && j.dropped.Load() > 0 {
			j.logger.Warn("the log was too slow, and records were dropped", "count", j.dropped.Swap(0))
		}
	}
}

func (j *journal) add(level slog.Level, message string, attrs ...slog.Attr) {
	if !j.logger.Enabled(context.Background(), level) {
		return
	}
	record := slog.NewRecord(time.Now(), level, message, 0)
	record.AddAttrs(attrs...)
	select {
	case j.records <- record:
	default:
		j.dropped.Add(1)
	}
}

func (j *journal) greetingFailed(c *client, err error) {
	j.add(slog.LevelDebug, "a client left before its first request", slog.String("service", c.service.Name), slog.String("client", c.remote.String()), slog.Any("error", err))
}

func newWarnings() *rate.Limiter { return rate.NewLimiter(rate.Every(warnEvery), 1) }

// refused logs each time only under an access log.
func (j *journal) refused(c *client, cause error) {
	if c.service.AccessLog || j.refusals.Allow() {
		j.add(slog.LevelWarn, "a client was refused",
			slog.String("service", c.service.Name), slog.String("client", c.remote.String()), slog.String("error", clip(cause.Error())))
	}
}

func clip(text string) string { return strings.Clone(text[:min(len(text), maxLogged)]) }

func (j *journal) backendFailed(b *backend, err error) {
	if b.warnings.Allow() {
		j.add(slog.LevelWarn, "a backend failed a request", slog.String("pool", b.pool), slog.String("backend", b.address.String()), slog.Any("error", err))
	}
}

// entry is what the access log needs of an exchange, beyond what that keeps.
type entry struct {
	client             net.Addr
	method, host, path string
	status             int
	sent               int64
}

// newEntry leaves out the query, which may hold secrets.
func newEntry(client net.Addr, head *stream.Head) *entry {
	path, _, _ := strings.Cut(head.Target, "?")
	return &entry{client: client, method: clip(head.Method), host: clip(head.Authority), path: clip(path)}
}

func (x *exchange) logAccess(cause error) {
	e, w, names := x.entry, x.client.worker, x.leg.Value()
	attrs := []slog.Attr{
		slog.String("service", names.service), slog.String("client", e.client.String()),
		slog.String("method", e.method), slog.String("host", e.host), slog.String("path", e.path),
		slog.Int("status", e.status), slog.Duration("duration", w.Now().Sub(x.began)),
		slog.Int64("received", x.body.received), slog.Int64("sent", e.sent),
		slog.String("route", names.route), slog.String("pool", names.pool), slog.Bool("canary", names.canary),
	}
	if b := x.backend(); b != nil {
		attrs = append(attrs, slog.String("backend", b.address.String()), slog.Int("tries", len(x.tried)+1))
	}
	if cause != nil {
		attrs = append(attrs, slog.Any("error", cause))
	}
	w.journal.add(slog.LevelInfo, "request", attrs...)
}
