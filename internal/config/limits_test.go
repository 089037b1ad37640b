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
		{"listen addresses; use", limit.Frontends - 1, func(n int) string {
			return strings.Replace(sized(n, 1), "services:\n", "services:\n  - {name: other, listen: 10.0.0.101:80, pool: web}\n", 1)
		}},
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
		{"join neighbours into ranges", limit.Frontends, func(n int) string {
			return minimal + "kubernetes: {loadBalancers: {}, addresses: " + series(n, `"fd00:%d::1"`) + "}"
		}},
		{"out of range", limit.MaxFlows, func(n int) string { return minimal + fmt.Sprintf("node: {maxFlows: %d}", n) }},
		{"the name has", 253, func(n int) string {
			return strings.Replace(minimal, "{address", "{name: "+strings.Repeat("n", n)+", address", 1)
		}},
		{"no list may have", maxItems, func(n int) string {
			return strings.Replace(minimal, "pool: web", "pool: web, allow: ["+strings.Repeat("10.0.0.1,", n)+"]", 1)
		}},
		// The class has 100 ranges, and so 200 elements.
		{"regular expressions beyond", maxPatternSize / (200*1000 + 1), func(n int) string {
			class := strings.NewReplacer(", ", "").Replace(series(100, `\x{%d00}`))
			return withL7("routes: " + series(n, "{host: h%d, pathPattern: '"+class+"{1000}'}"))
		}},
		{"more than 2 million", maxEntries - countEntries([]byte(minimal)), func(n int) string { return minimal + "#" + strings.Repeat(",", n) }},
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

// The parser would take gigabytes for each of these files.
func TestTinyEntriesAreRefusedUnparsed(t *testing.T) {
	inTempDir(t)
	for _, entry := range []string{"a,", "{},", "- a\n", "a:\n", "? a\n", "---\n", `"":`, "-\u0085"} {
		_, err := loadText(t, "\t"+strings.Repeat(entry, maxEntries+1)) // The tab would end the parser at once, with another error.
		wantProblem(t, err, "lbd.yaml: ", "more than 2 million keys and list items")
	}
}

// The parser copies a directive's prefix into each tag that uses it, and compares each directive with all earlier ones.
func TestTagDirectivesAreRefusedUnparsed(t *testing.T) {
	inTempDir(t)
	_, err := loadText(t, "%YAML 1.1\n%TAG !a! tag:yaml.org,2002:\n---\n"+minimal)
	wantProblem(t, err, "lbd.yaml:2:", "%TAG")
}

func TestAliasesCountAsTheirEntries(t *testing.T) {
	inTempDir(t)
	_, err := loadText(t, "a: &a ["+strings.Repeat("x,", 2000)+"]\nb: ["+strings.Repeat("*a,", 1000)+"]")
	wantProblem(t, err, "lbd.yaml:", "2 million keys and list items; nest fewer")
}

func TestReadingEndsAfterManyProblems(t *testing.T) {
	inTempDir(t)
	for name, text := range map[string]string{
		"items":         "version: 1\npools: " + series(10*maxProblems, "p%d"),
		"unknown keys":  "{" + strings.Trim(series(10*maxProblems, "key%d"), "[]") + "}",
		"unknown pools": withL7("routes: " + series(10*maxProblems, "{pool: p%d}")),
	} {
		r := &reader{file: "lbd.yaml"}
		_, err := r.load([]byte(text))
		if !strings.HasSuffix(fmt.Sprint(err), "at least 1000 more problems are not shown") || r.found() > 3*maxProblems {
			t.Errorf("%s: the reader went on to find %d problems", name, r.found())
		}
	}
}
