package policy

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkAtTenTimesTheSize gives each parser its worst input. The bytes per second of the two sizes should be alike.
func BenchmarkAtTenTimesTheSize(b *testing.B) {
	for name, c := range map[string]struct {
		unit  string
		parse func(text string)
	}{
		"dot segments":  {"/a/b/../.././/", func(text string) { CleanPath(text) }},
		"deep and back": {"/a", func(text string) { CleanPath(text[:len(text)/2] + strings.Repeat("/..", len(text)/6)) }},
		"escapes":       {"%2e", func(text string) { CleanPath(text) }},
		"bad escapes":   {"%", func(text string) { CleanPath(text) }},
		"host":          {"A:[", func(text string) { hostName(text) }},
		"query":         {"%61=&", func(text string) { QueryValue("/?"+text, "b") }},
		"notice":        {`"kind":"a",`, func(text string) { IsShutdownNotice([]byte("{" + text + `"a":1}`)) }},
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
