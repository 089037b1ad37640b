package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// BenchmarkAtTenTimesTheSize gives each parser its worst input. The bytes per second of the two sizes should be alike.
func BenchmarkAtTenTimesTheSize(b *testing.B) {
	canary := &Canary{Header: "x", HeaderPattern: regexp.MustCompile(`(a+)+b`), Cookie: "c", WeightTotal: 1}
	takes := func(name string) func(string) {
		return func(text string) {
			canary.Takes(&stream.Head{Fields: stream.Fields{{Name: name, Value: text}}}, func(int) int { return 0 })
		}
	}
	many := slices.Repeat(stream.Fields{{Name: "cookie", Value: "a=b"}}, 1<<15)
	for name, c := range map[string]struct {
		unit  string
		parse func(text string)
	}{
		"dot segments":   {"/a/b/../.././/", func(text string) { cleanPath(text) }},
		"deep and back":  {"/a", func(text string) { cleanPath(text[:len(text)/2] + strings.Repeat("/..", len(text)/6)) }},
		"escapes":        {"%2e", func(text string) { cleanPath(text) }},
		"bad escapes":    {"%", func(text string) { cleanPath(text) }},
		"host":           {"A:[", func(text string) { hostName(OverTLS(text, "/")) }},
		"cookie pairs":   {" ;", takes("cookie")},
		"cookie fields":  {"a", func(text string) { cookie(many[:len(text)/32], "c") }},
		"header pattern": {"a", takes("x")},
		"notice":         {`"kind":"a",`, func(text string) { IsShutdownNotice([]byte("{" + text + `"a":1}`)) }},
	} {
		for _, size := range []int{100_000, 1_000_000} {
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				text := strings.Repeat(c.unit, size/len(c.unit))
				b.SetBytes(int64(size))
				for b.Loop() {
					c.parse(text)
				}
			})
		}
	}
}
