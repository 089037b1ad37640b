package peer

import (
	"context"
	"log/slog"
	"time"

	"golang.org/x/time/rate"
)

// limitedLog drops lines that come too often.
type limitedLog struct {
	log   *slog.Logger
	limit *rate.Limiter
}

func newLimitedLog(log *slog.Logger, every time.Duration, burst int) *limitedLog {
	return &limitedLog{log, rate.NewLimiter(rate.Every(every), burst)}
}

// write reports whether the line was let through.
func (s *limitedLog) write(level slog.Level, message string, args ...any) bool {
	if !s.limit.Allow() {
		return false
	}
	s.log.Log(context.Background(), level, message, args...)
	return true
}
