package peer

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// sparseLog drops lines that come too often.
type sparseLog struct {
	log   *slog.Logger
	limit *rate.Limiter
}

func newSparseLog(log *slog.Logger, every time.Duration, burst int) *sparseLog {
	return &sparseLog{log, rate.NewLimiter(rate.Every(every), burst)}
}

// write reports whether the line was let through.
func (s *sparseLog) write(level slog.Level, message string, args ...any) bool {
	if !s.limit.Allow() {
		return false
	}
	s.log.Log(context.Background(), level, message, args...)
	return true
}
