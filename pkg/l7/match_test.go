package l7_test

import (
	"reflect"
	"regexp"
	"testing"

	"github.com/lbd/lbd/pkg/l7"
)

func TestRoutesMatchOnMethodHeadersAndQuery(t *testing.T) {
	answering := func(name string, route l7.Route) l7.Route {
		route.Filters = filters(l7.FixedResponse{Body: name})
		return route
	}
	for _, front := range cleartext {
		r := startFiltered(t, front,
			answering("method", l7.Route{Method: "POST"}),
			answering("headers", l7.Route{Headers: []l7.ValueMatch{{Name: "X-A", Value: "1"}, {Name: "x-b", Pattern: regexp.MustCompile("^$|b")}}}),
			answering("query", l7.Route{Query: []l7.ValueMatch{{Name: "a b", Value: "1&2"}}}),
			answering("deep host", l7.Route{Host: "**.example.com"}),
			answering("none", l7.Route{}))
		equal(t, "POST", r.post("/", "").body, "method")
		equal(t, "both headers", r.get("/", "x-a", "1", "X-B", "abc").body, "headers")
		equal(t, "one header", r.get("/", "x-a", "1").body, "none")
		equal(t, "the second of a name", r.get("/", "x-a", "2", "x-a", "1", "X-B", "b").body, "none")
		equal(t, "a parameter", r.get("/?%zz&a+b=1%262").body, "query")
		equal(t, "another letter case", r.get("/?A+b=1%262").body, "none")
		equal(t, "two labels", r.get("/", "Host", "a.b.example.com").body, "deep host")
		equal(t, "no label", r.get("/", "Host", "example.com").body, "none")
	}
}

// HTTP/2 lets a browser send each cookie as a field of its own.
func TestACookieMatchSeesAllCookies(t *testing.T) {
	client := startFiltered(t, h2, l7.Route{Headers: []l7.ValueMatch{{Name: "Cookie", Value: "a=1; b=2"}}, Filters: filters(l7.FixedResponse{Status: 204})}).dial()
	client.Get(1, "/", "cookie", "a=1", "cookie", "b=2")
	client.WantStatus(1, "204")
}

func TestASplitDrawsByWeight(t *testing.T) {
	r := start(t, h2, namedPool(t, "a", 1), withPool(namedPool(t, "b", 1)), withPool(namedPool(t, "off", 1)),
		withRoute(l7.Route{Split: []l7.WeightedPool{{Pool: "off"}, {Pool: "a", Weight: 3}, {Pool: "b", Weight: 1}}}))
	bodies := r.tally(1000, "/")
	between(t, "requests to b", bodies["b"], 170, 330) // over five standard deviations
	equal(t, "requests to a", bodies["a"], 1000-bodies["b"])
	equal(t, "those counted for b", int(r.Stats().Requests[1].Count), bodies["b"])
}

func TestEqualLooksAtEveryFieldOfARoute(t *testing.T) {
	for field := range reflect.TypeFor[l7.Route]().Fields() {
		var a, b l7.Route
		for _, route := range []*l7.Route{&a, &b} {
			switch value := reflect.ValueOf(route).Elem().FieldByIndex(field.Index); value.Kind() {
			case reflect.String:
				value.SetString("set")
			case reflect.Bool:
				value.SetBool(true)
			case reflect.Pointer:
				value.Set(reflect.New(field.Type.Elem()))
			case reflect.Slice:
				value.Set(reflect.MakeSlice(field.Type, 1, 1))
			default:
				value.Field(0).SetInt(1)
			}
		}
		equal(t, field.Name+" equals its like, and not the zero value", a.Equal(b) && !a.Equal(l7.Route{}), true)
	}
}
