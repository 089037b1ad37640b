package limit

import "time"

// The bounds of the L7 tier's settings.
const (
	// GoAwayChance is the highest that kube-apiserver allows too.
	GoAwayChance    = 0.02
	MinHeaderBytes  = 1 << 10
	MaxHeaderBytes  = 16 << 20
	MaxStreams      = 100_000
	MaxReplayBytes  = 64 << 20
	RetryAttempts   = 100
	TrustedProxies  = 1024
	MinClientMemory = 16 << 20
	MaxClientMemory = 1 << 40
)

// The defaults that a config file and a zero value in pkg/l7 both stand for.
const (
	DefaultHeaderBytes  = 1 << 20
	DefaultStreams      = 250
	DefaultReplayBytes  = 3 << 20
	DefaultWeightTotal  = 100
	DefaultClientMemory = 128 << 20

	// The retry budget's are Gateway API's.
	DefaultBudgetPercent  = 20
	DefaultBudgetInterval = 10 * time.Second
	DefaultMinRetries     = 10
	DefaultMinInterval    = time.Second
)
