package l7_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/lbd/lbd/pkg/l7"
)

func TestHeaderChanges(t *testing.T) {
	changes := l7.RequestHeaders{Remove: []string{"GONE", "X-User"}, Set: []l7.Header{{Name: "Set", Value: "new"}}, Add: []l7.Header{{Name: "Add", Value: "new"}}}
	describe := func(h http.Header) string { return fmt.Sprint(append(h["Gone"], h["X_user"]...), h["Set"], h["Add"]) }
	const want = "[] [new] [old new]"
	pairings(t, cleartext, func(t *testing.T, front, back wire) {
		r := start(t, front, back.pool("p", back.serve(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header()["Gone"], w.Header()["Set"], w.Header()["Add"] = []string{"old"}, []string{"old", "older"}, []string{"old"}
			fmt.Fprint(w, describe(r.Header))
		})),
			withRoute(l7.Route{Path: "/own", Filters: filters(l7.FixedResponse{}, l7.ResponseHeaders(changes))}),
			withRoute(l7.Route{Filters: filters(changes, l7.ResponseHeaders(changes))}))
		for range 2 {
			got := r.get("/", "X_User", "admin", "Gone", "old", "Set", "old", "Set", "older", "Add", "old").want(t, 200, want)
			equal(t, "the response's headers", describe(got.header), want)
		}
		equal(t, "those of the proxy's own", describe(r.get("/own").header), "[] [new] [new]")
	})
}
