package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	core "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// scripted returns a fleet of one idle client. Its requests get the given
// answers in turn, and later ones get none.
func scripted(t *testing.T, answers ...http.HandlerFunc) (*Fleet, *client) {
	t.Helper()
	var served atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if n := int(served.Add(1)); n <= len(answers) {
			w.Header().Set("Audit-Id", fmt.Sprint("answer", n))
			answers[n-1](w, r)
		} else {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	w := &observer{}
	api, err := core.NewForConfig(&rest.Config{Host: server.URL, WrapTransport: w.wrap})
	if err != nil {
		t.Fatal(err)
	}
	c := &client{"client", w, api, &informer{client: "client", watchScope: shard(0), api: api.RESTClient(), observer: w}}
	return &Fleet{observer: w, clients: []*client{c}}, c
}

func say(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) } // The client would tell.
}

func sayAndCut(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		say(text)(w, r)
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	}
}

func putOff(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(status)
	}
}

func TestFailuresThatClientGoHidesAreReported(t *testing.T) {
	fine := say(`{}`)
	f, c := scripted(t, fine, putOff(http.StatusTooManyRequests), fine, putOff(http.StatusServiceUnavailable), fine, sayAndCut(`{`))
	for i := range 4 {
		if err := f.observer.call(t.Context(), c.name, c.read); (err != nil) != (i == 3) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
	r := f.Report()
	if r.Requests != 4 || r.Tries != 6 || len(r.Deferred) != 1 || len(r.Failed) != 2 || r.Failed[0].Surfaced || !r.Failed[1].Surfaced || r.Err() == nil {
		t.Errorf("want 4 requests in 6 tries, a deferral, a hidden failure and one that surfaced; got %+v", r)
	}
}

func TestWatchesAreJudgedByHowTheyEnd(t *testing.T) {
	list := func(v int) http.HandlerFunc {
		return say(fmt.Sprintf(`{"kind":"ConfigMapList","apiVersion":"v1","metadata":{"resourceVersion":"%d"}}`, v))
	}
	added := func(v int) string {
		return fmt.Sprintf(`{"type":"ADDED","object":{"kind":"ConfigMap","apiVersion":"v1","metadata":{"name":"o%d","resourceVersion":"%[1]d"}}}`+"\n", v)
	}
	const expired = `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","reason":"Expired","code":410}}` + "\n"
	f, c := scripted(t, list(1), sayAndCut(added(2)), say(added(3)+added(4)[:20]), say(added(3)+added(5)), say(expired), list(6))

	ctx, cancel := context.WithCancel(t.Context())
	f.informers.cancel = cancel
	f.informers.Go(func() { c.informer.run(ctx) })
	err := await(ctx, func() error { return c.informer.caughtUp([]version{6}) })
	f.informers.stop()

	r := f.Report()
	if err != nil || len(r.Broken) != 2 || !errors.Is(r.Broken[1].Err, errHalfEvent) || len(r.Ended) != 1 || len(r.Expired) != 1 {
		t.Errorf("want a cut watch, half an event, a clean end and a 410; got %+v and %v", r, err)
	}
	if len(r.Relists) != 1 || r.Relists[0].After.AuditID != "answer4" {
		t.Errorf("want a relist that follows from the clean end; got %+v", r.Relists)
	}
	if missed := c.informer.missed([]version{2, 3, 4, 5, 6}); len(missed) != 1 || len(r.WrongEvents) != 1 {
		t.Errorf("want 4 missed and 3 repeated; got %v and %v", missed, r.WrongEvents)
	}
}
