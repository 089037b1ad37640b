package l7_test

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

var (
	seed      = flag.Uint64("seed", 1, "seeds TestDifferential")
	exchanges = flag.Int("exchanges", 100, "how many TestDifferential sends for each pairing")
)

// message is one direction of a random exchange.
type message struct {
	header, trailer http.Header
	chunks          []string
	sized           bool
}

type script struct {
	method, target    string
	request, response message
	hints             []http.Header
	status            int
	announce, abort   bool
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

var filler = pattern(1 << 18)

func randomHeader(random *rand.Rand, prefix string) http.Header {
	header := http.Header{}
	for range random.IntN(6) {
		header.Add(prefix+oneOf(random, "A", "B", "Long-Name", "N_1"),
			oneOf(random, "", "x", "a, b", `"q" ; =`, "caf\xc3\xa9 \xff", "in\tner", strings.Repeat("v", random.IntN(150))))
	}
	return header
}

func randomMessage(random *rand.Rand, body bool) message {
	m := message{header: randomHeader(random, "X-"), sized: random.IntN(2) == 0}
	if random.IntN(10) == 0 {
		m.header.Set("X-Huge", strings.Repeat("~", 40_000))
	}
	for range random.IntN(4) {
		if size := oneOf(random, 1, 100, 16384, 16385, 65535, 65536, 1+random.IntN(200_000)); body {
			m.chunks = append(m.chunks, filler[random.IntN(1000):][:size])
		}
	}
	if !m.sized && len(m.chunks) > 0 {
		m.trailer = randomHeader(random, "T-")
	}
	return m
}

func randomScript(id int) script {
	random := rand.New(rand.NewPCG(*seed, uint64(id)))
	s := script{
		method: oneOf(random, "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PURGE"),
		target: oneOf(random, "/", "/a/../b", "/a//b/", "/%2F%41", "/x;y=1", "/~*:@") + oneOf(random, "", "?", "?a=1&a=2;b", "?%zz", "?watch=1"),
		status: oneOf(random, 200, 200, 201, 204, 304, 401, 404, 429, 500, 503, 599), announce: random.IntN(2) == 0,
	}
	s.request = randomMessage(random, s.method[0] == 'P')
	s.response = randomMessage(random, s.method != http.MethodHead && s.status != 204 && s.status != 304)
	s.abort = len(s.response.chunks) > 0 && !s.response.sized && random.IntN(5) == 0
	for range oneOf(random, 0, 0, 1, 2) {
		s.hints = append(s.hints, randomHeader(random, "Hint-"))
	}
	return s
}

// sight is what one end saw of the other's message.
type sight struct {
	Line            string
	Hints           []http.Header
	Header, Trailer http.Header
	Body            [sha256.Size]byte
	Broken          bool
}

// see leaves out what belongs to one hop. A length is such only where the sender set none.
func see(line string, m message, header http.Header, body io.Reader, trailer func() http.Header) sight {
	all, err := io.ReadAll(body)
	s := sight{Line: line, Header: header.Clone(), Broken: err != nil}
	if !s.Broken {
		s.Body, s.Trailer = sha256.Sum256(all), trailer()
	}
	maps.DeleteFunc(s.Header, func(name string, _ []string) bool {
		return strings.HasPrefix(name, "X-Forwarded-") || name == "Content-Length" && (!m.sized || len(m.chunks) == 0)
	})
	return s
}

// stage plays the backend's part of each script.
type stage struct{ seen sync.Map }

func (st *stage) play(w http.ResponseWriter, r *http.Request) {
	id, _ := strconv.Atoi(r.Header.Get("Script"))
	s := randomScript(id)
	st.seen.Store(id, see(r.Method+" "+r.Host+r.RequestURI, s.request, r.Header, r.Body, func() http.Header { return r.Trailer }))

	header := w.Header()
	for _, hint := range s.hints {
		maps.Copy(header, hint)
		w.WriteHeader(http.StatusEarlyHints)
		clear(header)
	}
	maps.Copy(header, s.response.header)
	header["Date"], header["Content-Type"] = nil, nil
	if size := len(strings.Join(s.response.chunks, "")); s.response.sized && size > 0 {
		header.Set("Content-Length", strconv.Itoa(size))
	}
	prefix := http.TrailerPrefix
	if s.announce {
		header["Trailer"], prefix = slices.Collect(maps.Keys(s.response.trailer)), ""
	}
	w.WriteHeader(s.status)
	for _, chunk := range s.response.chunks {
		_, _ = io.WriteString(w, chunk)
		_ = http.NewResponseController(w).Flush()
	}
	if s.abort {
		panic(http.ErrAbortHandler)
	}
	for name, values := range s.response.trailer {
		header[prefix+name] = values
	}
}

// perform plays the client's part, and returns what the two ends saw.
func (st *stage) perform(client *http.Client, url string, id int) (sights [2]sight) {
	s := randomScript(id)
	var body io.Reader = strings.NewReader(strings.Join(s.request.chunks, ""))
	if !s.request.sized && len(s.request.chunks) > 0 {
		body = io.MultiReader(body)
	}
	request, _ := http.NewRequest(s.method, url+s.target, body)
	request.Host, request.Header, request.Trailer = "example.com", s.request.header, s.request.trailer
	request.Header.Set("Script", strconv.Itoa(id))
	request.Header.Set("User-Agent", "test")
	var hints []http.Header
	response, err := client.Do(request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			hints = append(hints, http.Header(header))
			return nil
		},
	})))
	if err != nil {
		return [2]sight{1: {Line: fmt.Sprint(url, err)}}
	}
	defer response.Body.Close()
	sights[1] = see(strconv.Itoa(response.StatusCode), s.response, response.Header, response.Body, func() http.Header { return response.Trailer })
	sights[1].Hints = hints
	if seen, ok := st.seen.LoadAndDelete(id); ok {
		sights[0] = seen.(sight)
	}
	return sights
}

func TestDifferential(t *testing.T) {
	first := 0
	pairings(t, allWires, func(t *testing.T, front, back wire) {
		var st stage
		backend := back.serve(t, st.play)
		r, direct := start(t, front, back.pool("p", backend)), back.client(t)
		concurrently(4, *exchanges, func(i int) {
			want := st.perform(direct, back.url(backend.String()), first+i)
			got := st.perform(r.client, front.url(r.address), first+i)
			if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("seed %d, script %d (-direct +proxied):\n%.3000s", *seed, first+i, diff)
			}
		})
		first += *exchanges
	})
}
