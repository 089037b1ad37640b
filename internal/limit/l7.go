package limit

// The bounds of the L7 tier's settings.
const (
	// GoAwayChance is the highest that kube-apiserver allows too.
	GoAwayChance   = 0.02
	MinHeaderBytes = 1 << 10
	MaxHeaderBytes = 16 << 20
	MaxStreams     = 100_000
	MaxReplayBytes = 64 << 20
	RetryAttempts  = 100
)
