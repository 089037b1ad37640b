package limit

import "time"

// The bounds of the L7 tier's settings.
const (
	// GoAwayChance is the highest goaway.chance. kube-apiserver has the same bound.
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

// These defaults apply both to an absent key in the config file and to a zero value in pkg/l7.
const (
	DefaultHeaderBytes  = 1 << 20
	DefaultStreams      = 250
	DefaultReplayBytes  = 3 << 20
	DefaultWeightTotal  = 100
	DefaultClientMemory = 128 << 20

	// The defaults of the retry budget are those of Gateway API.
	DefaultBudgetPercent  = 20
	DefaultBudgetInterval = 10 * time.Second
	DefaultMinRetries     = 10
	DefaultMinInterval    = time.Second
)
