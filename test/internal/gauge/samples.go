package gauge

import (
	"fmt"
	"slices"
	"time"
)

// Median needs at least one sample.
func Median[T time.Duration | ~float64](samples []T) T {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Spread is the median and the range, as multiples of unit.
func Spread(samples []time.Duration, unit time.Duration) string {
	in := func(d time.Duration) float64 { return float64(d) / float64(unit) }
	return fmt.Sprintf("%.1f (%.1f to %.1f)", in(Median(samples)), in(slices.Min(samples)), in(slices.Max(samples)))
}
