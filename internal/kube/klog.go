package kube

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
)

// RouteLogs sends to log what client-go would print by itself, at a modest rate.
// It is for the whole process, and must come before any other use of client-go.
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
