package rig

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Metrics maps each series, spelt as on the page, to its value.
type Metrics map[string]float64

// Metrics scrapes lbd's own metrics.
func (r *Rig) Metrics() Metrics {
	r.T.Helper()
	page, err := r.Get("/metrics")
	Check(r.T, err)
	m := Metrics{}
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "lbd_") {
			series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
			m[series], err = strconv.ParseFloat(value, 64)
			Check(r.T, err)
		}
	}
	return m
}

// Sum adds up the series of a metric that have all the given labels.
func (m Metrics) Sum(name string, labels ...string) (total float64) {
	for series, value := range m {
		lacks := func(label string) bool { return !strings.Contains(series, label) }
		if strings.HasPrefix(series, name+"{") && !slices.ContainsFunc(labels, lacks) {
			total += value
		}
	}
	return total
}

// Expect checks that each series of want is present with that value.
func (m Metrics) Expect(t *testing.T, want Metrics) {
	t.Helper()
	for series, value := range want {
		if got, ok := m[series]; !ok || math.Abs(got-value) > 1e-9 {
			t.Errorf("%s is %v (present: %v), want %v", series, got, ok, value)
		}
	}
}
