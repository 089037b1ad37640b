package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/limit"
)

// series returns a YAML list of n items, which format numbers from 1.
func series(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(format, i+1)
	}
	return "[" + strings.Join(items, ", ") + "]"
}

// sized returns a file with so many listen addresses and backends.
func sized(listen, backends int) string {
	return strings.NewReplacer(
		"10.0.0.100:80", series(listen, "10.0.0.100:%d"),
		"[{address: 10.0.0.11:80}]", series(backends, "{address: 10.0.0.11:%d}"),
	).Replace(minimal)
}

// TestLimits checks that a file loads at each limit, and not one above it.
func TestLimits(t *testing.T) {
	inTempDir(t)
	for _, tc := range []struct {
		want string
		most int
		text func(n int) string
	}{
		{"listen addresses;", limit.Frontends, func(n int) string { return sized(n, 1) }},
		{"backends;", limit.Backends, func(n int) string { return sized(1, n) }},
		{"pairs", limit.Targets / 127, func(n int) string { return sized(127, n) }},
		{"interfaces;", limit.Interfaces, func(n int) string {
			return minimal + "node: {interfaces: " + series(n, "eth%d") + "}"
		}},
		{"of one family", limit.Sources, func(n int) string {
			sources := strings.Replace(series(n, "10.0.1.%d"), "[", `["fd00::1", `, 1)
			return strings.Replace(minimal, "pool: web", "pool: web, source: "+sources, 1)
		}},
		{"networks;", limit.DivertSources, func(n int) string {
			return withL7("select: {sources: " + series(n, `"fd00:%d::/32"`) + "}")
		}},
		{"joining neighbours", limit.AllowedPrefixes, func(n int) string {
			return strings.Replace(minimal, "pool: web", "pool: web, allow: "+series(n, `"fd00:%d::/32"`), 1)
		}},
		{"out of range", limit.MaxFlows, func(n int) string { return minimal + fmt.Sprintf("node: {maxFlows: %d}", n) }},
		{"the name has", 253, func(n int) string {
			return strings.Replace(minimal, "{address", "{name: "+strings.Repeat("n", n)+", address", 1)
		}},
		{"larger than 16 MiB", 16 << 20, func(n int) string { return minimal + strings.Repeat(" ", n-len(minimal)) }},
	} {
		t.Run(tc.want, func(t *testing.T) {
			mustLoad(t, tc.text(tc.most))
			_, err := loadText(t, tc.text(tc.most+1))
			wantProblem(t, err, "", tc.want)
		})
	}
}

func TestReportIsBounded(t *testing.T) {
	inTempDir(t)
	_, err := loadText(t, minimal+"node: {natPorts: "+series(maxProblems+7, "x%d")+"}")
	lines := strings.Split(fmt.Sprint(err), "\n")
	if last := lines[len(lines)-1]; len(lines) != maxProblems+1 || last != "lbd.yaml: 7 more problems are not shown" {
		t.Errorf("%d lines, ending in %q", len(lines), last)
	}
}
