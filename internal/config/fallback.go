package config

// Fallback says what becomes of new selected connections while no lbd process accepts them.
type Fallback string

// The fallbacks.
const (
	FallbackRefuse Fallback = "refuse"
	// FallbackPassthrough has the data path forward them to the service's pool.
	FallbackPassthrough Fallback = "passthrough"
)

func readFallback(v value) Fallback {
	return enum(v, []Fallback{FallbackRefuse, FallbackPassthrough})
}
