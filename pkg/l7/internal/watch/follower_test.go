package watch

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	coordination "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// encoding is a media type, for which Kubernetes' own serializers write the events.
type encoding string

const (
	asJSON     = encoding(runtime.ContentTypeJSON)
	asProtobuf = encoding(runtime.ContentTypeProtobuf)

	resuming = "allowWatchBookmarks=true&resourceVersion=7"
)

var began = time.Now()

func at(seconds int) time.Time { return began.Add(time.Duration(seconds) * time.Second) }

func inBoth(t *testing.T, test func(*testing.T, encoding)) {
	for _, e := range []encoding{asJSON, asProtobuf} {
		t.Run(string(e), func(t *testing.T) { test(t, e) })
	}
}

func (e encoding) response() *stream.Head {
	return &stream.Head{Status: http.StatusOK, Length: stream.UnknownLength, Fields: stream.Fields{{Name: "content-type", Value: string(e) + ";stream=watch"}}}
}

func (e encoding) follow(query string) *Follower {
	return Follow(&stream.Head{Target: "/api/v1/pods?watch=1&" + query}, e.response(), began)
}

// event takes the keys of the object's annotations.
func (e encoding) event(tb testing.TB, kind string, version int, annotations ...string) []byte {
	object := &coordination.Lease{
		TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
		ObjectMeta: metav1.ObjectMeta{Name: `a "resourceVersion":"1"` + "\n", ResourceVersion: fmt.Sprint(version)},
	}
	for _, key := range annotations {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, key, "true")
	}
	info, _ := runtime.SerializerInfoForMediaType(serializer.NewCodecFactory(runtime.NewScheme()).SupportedMediaTypes(), string(e))
	raw, err := runtime.Encode(info.Serializer, object)
	if err != nil {
		tb.Fatal(err)
	}
	var out bytes.Buffer
	whole := &metav1.WatchEvent{Type: kind, Object: runtime.RawExtension{Raw: raw}}
	if err := info.StreamSerializer.Encode(whole, info.StreamSerializer.NewFrameWriter(&out)); err != nil {
		tb.Fatal(err)
	}
	return out.Bytes()
}

// ends feeds data in pieces of a size, and returns the offsets at which events ended.
func ends(f *Follower, data []byte, size int) (offsets []int) {
	taken := 0
	for piece := range slices.Chunk(data, size) {
		for len(piece) > 0 {
			n := f.Take(piece, at(10))
			if piece, taken = piece[n:], taken+n; f.AtEventBoundary() {
				offsets = append(offsets, taken)
			}
		}
	}
	return offsets
}

func TestEventsAreFoundHoweverTheyAreSplit(t *testing.T) {
	inBoth(t, func(t *testing.T, e encoding) {
		var data []byte
		var want []int
		for i, size := range []int{1, 900, 70000, 1, 2000} {
			data = append(data, e.event(t, "MODIFIED", 100+i, strings.Repeat("\n}", size))...)
			want = append(want, len(data))
		}
		for _, size := range []int{1, 2, 3, 5, 1000, 16384, len(data)} {
			f := e.follow(resuming)
			if got := ends(f, data, size); !slices.Equal(got, want) || f.position.Version != 104 {
				t.Errorf("in pieces of %d: ends at %v and version %d, want %v and 104", size, got, f.position.Version, want)
			}
		}
	})
}

func TestWhatIsNoWatchIsNeverEnded(t *testing.T) {
	for _, text := range []string{
		"{\n  \"type\": \"ADDED\",\n  \"object\": {}\n}\n",
		"{\"type\":\"ADDED\",\"object\":{\n\"a\":{}\n}}\n",
		"{\"type\":\"tick\"}\n{\"type\":\"ADDED\"}\n",
		"\x00\x00\x00\x00\x00\x00\x00\x01x",
	} {
		for _, e := range []encoding{asJSON, asProtobuf} {
			if got := ends(e.follow(resuming), []byte(text), 1); got != nil {
				t.Errorf("%q as %s could be ended at %v", text, e, got)
			}
		}
	}
	for name, edit := range map[string]func(*stream.Head){
		"gzip": func(h *stream.Head) {
			h.Fields = append(h.Fields, stream.Field{Name: "content-encoding", Value: "gzip"})
		},
		"CBOR":    func(h *stream.Head) { h.Fields[0].Value = "application/cbor-seq" },
		"refused": func(h *stream.Head) { h.Status = http.StatusForbidden },
		"sized":   func(h *stream.Head) { h.Length = 10 },
	} {
		response := asJSON.response()
		if edit(response); Follow(&stream.Head{}, response, began) != nil {
			t.Errorf("a response that is %s is followed", name)
		}
	}
}

func TestWhereAClientWouldResume(t *testing.T) {
	type arrival struct {
		second  int
		kind    string
		version int
		note    string
	}
	const listing, streaming = "allowWatchBookmarks=true", resuming + "&sendInitialEvents=true"
	inBoth(t, func(t *testing.T, e encoding) {
		for name, c := range map[string]struct {
			query    string
			arrivals []arrival
			want     string
		}{
			"an event":              {resuming, []arrival{{10, "ADDED", 8, ""}}, "8 as of 9s"},
			"no event":              {resuming, nil, "0 undated"},
			"catching up":           {resuming, []arrival{{1, "MODIFIED", 8, ""}}, "8 undated"},
			"no bookmarks":          {"resourceVersion=7", []arrival{{10, "ADDED", 8, ""}}, "never"},
			"bookmarks off":         {"resourceVersion=7&allowWatchBookmarks=False", []arrival{{10, "ADDED", 8, ""}}, "never"},
			"an error":              {resuming, []arrival{{10, "ADDED", 8, ""}, {11, "ERROR", 0, ""}}, "never"},
			"one bookmark":          {resuming, []arrival{{10, "ADDED", 8, ""}, {60, "BOOKMARK", 9, ""}}, "9 as of 9s"},
			"a bookmark repeated":   {resuming, []arrival{{60, "BOOKMARK", 9, ""}, {120, "BOOKMARK", 9, ""}}, "9 undated"},
			"a bookmark advanced":   {resuming, []arrival{{60, "BOOKMARK", 9, ""}, {120, "BOOKMARK", 10, ""}}, "10 as of 59s"},
			"initial events":        {listing, []arrival{{10, "ADDED", 3, ""}}, "never"},
			"those from version 0":  {listing + "&resourceVersion=0", []arrival{{10, "ADDED", 3, ""}}, "never"},
			"a change after them":   {listing, []arrival{{10, "ADDED", 3, ""}, {11, "DELETED", 8, ""}}, "8 as of 10s"},
			"none asked for":        {listing + "&sendInitialEvents=false", []arrival{{10, "ADDED", 8, ""}}, "8 as of 9s"},
			"a streamed list":       {streaming, []arrival{{10, "ADDED", 3, "k8s.io/initial-events-end"}, {11, "BOOKMARK", 8, ""}}, "never"},
			"a streamed list, over": {streaming, []arrival{{10, "BOOKMARK", 8, "k8s.io/initial-events-end"}, {20, "ADDED", 9, ""}}, "9 as of 19s"},
		} {
			f := e.follow(c.query)
			for _, a := range c.arrivals {
				f.Take(e.event(t, a.kind, a.version, a.note), at(a.second))
			}
			got := "never"
			if p, ok := f.Position(at(200)); ok && p.Date.IsZero() {
				got = fmt.Sprint(p.Version, " undated")
			} else if ok {
				got = fmt.Sprint(p.Version, " as of ", p.Date.Sub(began))
			}
			if got != c.want {
				t.Errorf("%s: got %s, want %s", name, got, c.want)
			}
		}
	})
}

func TestAYoungWatchIsLeftAlone(t *testing.T) {
	f := asJSON.follow(resuming)
	for second, want := range map[int]string{1: "false false", 2: "true false", 5: "true false", 6: "true true"} {
		if _, resumes := f.Position(at(second)); fmt.Sprint(f.Endable(at(second)), resumes) != want {
			t.Errorf("at %d s, endable and resumable are not %s", second, want)
		}
	}
}

// FuzzFollower checks that the way in which a stream is split changes nothing.
func FuzzFollower(f *testing.F) {
	for _, e := range []encoding{asJSON, asProtobuf} {
		f.Add(slices.Concat(e.event(f, "ADDED", 8), e.event(f, "BOOKMARK", 9, "k8s.io/initial-events-end")), uint8(7))
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		for _, e := range []encoding{asJSON, asProtobuf} {
			whole, split := e.follow(resuming), e.follow(resuming)
			a, b := ends(whole, data, len(data)+1), ends(split, data, int(size)+1)
			if !slices.Equal(a, b) || whole.position != split.position || len(split.prefix) > maxPrefix {
				t.Errorf("%s: whole it gives %v and %v, and split %v and %v", e, a, whole.position, b, split.position)
			}
		}
	})
}
