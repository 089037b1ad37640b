package l7_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// copies receives a line for each request that a mirror's server gets.
type copies chan string

func (c copies) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	c <- fmt.Sprintf("%s %s%s %d %s", r.Method, r.Host, r.RequestURI, r.ContentLength, body)
	w.WriteHeader(http.StatusInternalServerError)
}

func (c copies) want(t *testing.T, want string) {
	t.Helper()
	select {
	case got := <-c:
		if got != want {
			t.Fatalf("the mirror got %.100q, want %.100q", got, want)
		}
	case <-time.After(frametest.Patience):
		t.Fatalf("the mirror did not get %.100q", want)
	}
}

// awaitWarning waits until the proxy has logged a text.
func (r *rig) awaitWarning(text string) {
	r.t.Helper()
	for deadline := time.Now().Add(frametest.Patience); !strings.Contains(r.log.String(), text); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("the log lacks %q:\n%s", text, r.log.String())
		}
	}
}

func TestAMirrorGetsACopy(t *testing.T) {
	body := pattern(300 << 10)
	pairings(t, cleartext, func(t *testing.T, front, back wire) {
		got := make(copies, 10)
		url := l7.Template("http://" + h1.serve(t, got.ServeHTTP).String())
		r := start(t, front, h1.pool("p", h1.serve(t, echo)), withPool(back.pool("m", back.serve(t, got.ServeHTTP))),
			withRoute(l7.Route{Path: "/none", Filters: filters(l7.Mirror{Pool: "m"})}),
			withRoute(l7.Route{Path: "/private", Filters: filters(l7.Mirror{URL: url, Percent: 100, Untrusted: true})}),
			withRoute(l7.Route{Path: "/url", Filters: filters(l7.Mirror{URL: url + "/copy$request_uri", Host: "b.test", Percent: 100})}),
			withRoute(l7.Route{Path: "/head", Filters: filters(l7.Mirror{URL: url + "/fixed", Percent: 100, OmitBody: true})}),
			withRoute(l7.Route{Filters: filters(l7.Mirror{Pool: "m", Percent: 100})}))

		r.post("/none", "a").want(t, 200, "a")
		r.post("/private", "a").want(t, 200, "a")
		r.awaitWarning("which it may not reach")
		r.get("/a?b").want(t, 200, "")
		got.want(t, "GET "+r.address+"/a?b 0 ")
		r.post("/", body).want(t, 200, body)
		got.want(t, "POST "+r.address+"/ 307200 "+body)
		fetch(r.client, r.request(http.MethodPut, "/url?a", io.MultiReader(strings.NewReader(body)))).want(t, 200, body)
		got.want(t, "PUT b.test/copy/url?a 307200 "+body)
		r.post("/head?a", "a").want(t, 200, "a")
		got.want(t, "POST 127.0.0.1/fixed?a 0 ")
	})
}

func TestAMirrorDropsALargeOrBrokenBody(t *testing.T) {
	got := make(copies, 10)
	r := start(t, h1, h1.pool("p", h1.serve(t, named("real"))), withPool(h1.pool("m", h1.serve(t, got.ServeHTTP))),
		withRoute(l7.Route{Filters: filters(l7.Mirror{Pool: "m", Host: "a.test", Percent: 100})}))
	fetch(r.client, r.request(http.MethodPost, "/", io.MultiReader(strings.NewReader(pattern(5<<20))))).want(t, 200, "real")
	r.awaitWarning("too large to be copied")
	for range 300 { // Each would keep its place among the 256, if it were not given back.
		conn := r.dialRaw("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na")
		must(t, conn.(*net.TCPConn).CloseWrite())
		_, _ = io.Copy(io.Discard, conn)
		conn.Close()
	}
	r.post("/whole", "a").want(t, 200, "real")
	got.want(t, "POST a.test/whole 1 a")
}

func TestAStuckMirrorHarmsNoRequest(t *testing.T) {
	var held atomic.Int64
	stuck := h1.serve(t, func(_ http.ResponseWriter, r *http.Request) {
		held.Add(1)
		<-r.Context().Done()
	})
	for _, mirror := range []l7.Mirror{{Pool: "m", Percent: 100}, {URL: l7.Template("http://" + stuck.String()), Percent: 100}} {
		held.Store(0)
		r := start(t, h1, h1.pool("p", h1.serve(t, named("real"))), withPool(h1.pool("m", stuck)), withRoute(l7.Route{Filters: filters(mirror)}))
		equal(t, "requests served", r.tally(300, "/")["real"], 300)
		r.awaitWarning("too many copies")
		between(t, "copies", int(held.Load()), 1, 256)
	}
}

func TestAClientCannotAvoidAMirrorWithAMarkThatItKnows(t *testing.T) {
	marks := make(chan string, 2)
	mirror := h1.serve(t, func(_ http.ResponseWriter, r *http.Request) {
		all := r.Header.Values("X-Mirrored-By")
		marks <- all[len(all)-1]
	})
	route := withRoute(l7.Route{Filters: filters(l7.Mirror{URL: l7.Template("http://" + mirror.String()), Percent: 100})})
	var mark string
	for range 2 { // The first proxy stands for one that the client runs with the same config.
		start(t, h1, h1.pool("p", h1.serve(t, func(http.ResponseWriter, *http.Request) {})), route).get("/", "X-Mirrored-By", mark)
		select {
		case mark = <-marks:
		case <-time.After(frametest.Patience):
			t.Fatalf("a request with the mark %q was not mirrored", mark)
		}
	}
}

func TestAMirrorToItsOwnRouteDoesNotLoop(t *testing.T) {
	got := make(copies, 100)
	r := start(t, h1, h1.pool("p", h1.serve(t, got.ServeHTTP)))
	withRoute(l7.Route{Filters: filters(l7.Mirror{URL: l7.Template("http://" + r.address + "/copy"), Percent: 100})})(r)
	for _, listen := range [][]netip.AddrPort{nil, {netip.MustParseAddrPort(r.address)}} {
		r.service.Listen = listen
		r.apply()
		r.get("/")
		<-got
		<-got
		time.Sleep(50 * time.Millisecond)
		equal(t, "further copies", len(got), 0)
	}
}

func TestNoClientChoosesTheHostOfACopy(t *testing.T) {
	got := make(copies, 1)
	server := h1.serve(t, func(_ http.ResponseWriter, r *http.Request) { got <- r.Host + " " + r.URL.Path })
	r := startFiltered(t, h1, l7.Route{Filters: filters(l7.Mirror{URL: l7.Template("http://" + server.String()), Host: "copies.test", Percent: 100})})
	equal(t, "status", r.get("//other.test/a").status, 200)
	got.want(t, "copies.test //other.test/a")
}
