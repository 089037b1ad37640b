package watch

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// BenchmarkAtTenTimesTheSize gives each parser its worst input. The bytes per second of the two sizes should be alike.
func BenchmarkAtTenTimesTheSize(b *testing.B) {
	get := func(target string) *stream.Head { return &stream.Head{Method: http.MethodGet, Target: target} }
	body := func(e encoding, piece int) func(string) {
		return func(text string) { ends(e.follow(resuming), []byte(text), piece) }
	}
	for name, c := range map[string]struct {
		unit  string
		parse func(text string)
	}{
		"path":           {"/", func(text string) { IsRequest(get(text + "watch")) }},
		"watch flag":     {"&", func(text string) { IsRequest(get("/api/v1/pods?" + text + "watch")) }},
		"query":          {strings.Repeat("%41", 40) + "=1&", func(text string) { asJSON.follow(text) }},
		"query of flags": {"a&", func(text string) { asJSON.follow(text) }},
		"group":          {".", func(text string) { CustomOf("/apis/" + text) }},
		"codings": {"a;q=0,", func(text string) {
			InvitesCompression(&stream.Head{Fields: stream.Fields{{Name: acceptEncoding, Value: text}}})
		}},
		"media type": {";a*0=b", func(text string) {
			framingOf(&stream.Head{Fields: stream.Fields{{Name: "content-type", Value: "application/json" + text}}})
		}},
		"small JSON events":     {`{"type":"ADDED"}` + "\n", body(asJSON, 1<<20)},
		"small protobuf events": {"\x00\x00\x00\x07\x0a\x05ADDED", body(asProtobuf, 1<<20)},
		"one event by the byte": {"a", body(asJSON, 1)},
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
