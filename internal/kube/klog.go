package kube

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
)

// RouteLogs sends client-go's own log lines to log, with a rate limit. It affects the whole
// process, and must be called before any other use of client-go.
func RouteLogs(log *slog.Logger) {
	limiter := rate.NewLimiter(rate.Every(time.Minute), 5)
	klog.SetSlogLogger(slog.New(throttled{log.Handler(), limiter}).With("from", "client-go"))
}

// throttled drops the records that exceed a rate.
type throttled struct {
	slog.Handler
	limiter *rate.Limiter
}

func (t throttled) Handle(ctx context.Context, record slog.Record) error {
	if !t.limiter.Allow() {
		return nil
	}
	return t.Handler.Handle(ctx, record)
}

func (t throttled) WithAttrs(attrs []slog.Attr) slog.Handler {
	return throttled{t.Handler.WithAttrs(attrs), t.limiter}
}

func (t throttled) WithGroup(name string) slog.Handler {
	return throttled{t.Handler.WithGroup(name), t.limiter}
}
