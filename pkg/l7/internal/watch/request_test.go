package watch

import (
	"net/http"
	"testing"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

func TestIsRequest(t *testing.T) {
	for target, want := range map[string]bool{
		"/api/v1/watch/pods":                                    true,
		"/apis/apps/v1/watch/namespaces/a/deployments/b":        true,
		"/api/v1/pods?watch=1":                                  true,
		"/api/v1/pods/?a=b&watch=yes":                           true,
		"/api/v1/namespaces?watch":                              true,
		"/apis/example.com/v1/namespaces/api/widgets?watch=1":   true,
		"/k8s/clusters/local/api/v1/pods?watch=true":            true,
		"/api/v1/pods?watch=0":                                  false,
		"/api/v1/pods?watch=False":                              false,
		"/api/v1/pods?stopwatch=1":                              false,
		"/api/v1/pods?a=/watch/":                                false,
		"/api/v1/namespaces/watch/pods":                         false,
		"/api/v1/namespaces/a?watch=1":                          false,
		"/api/v1/namespaces/a/pods/watch/log?watch=1":           false,
		"/api/v1/namespaces/a/pods/b/proxy/api/v1/watch/videos": false,
		"/videos?watch=17":                                      false,
		"/watch/17":                                             false,
	} {
		if IsRequest(&stream.Head{Method: http.MethodGet, Target: target}) != want {
			t.Errorf("%s: want %t", target, want)
		}
	}
	if IsRequest(&stream.Head{Method: http.MethodDelete, Target: "/api/v1/pods?watch=1"}) {
		t.Error("a DELETE is a watch")
	}
}

func TestInvitesCompression(t *testing.T) {
	for accepted, want := range map[string]bool{
		"gzip": true, "br;q=0.5, gzip": true, "*": true, "gzip, identity;q=0.001": true, "gzip, *;q=0, identity": true,
		"": false, "identity": false, "gzip;q=0": false, "gzip, Identity ; q=0.000": false, "gzip,*;q=0": false,
	} {
		request := &stream.Head{Fields: stream.Fields{{Name: acceptEncoding, Value: accepted}}}
		if InvitesCompression(request) != want || InvitesCompression(Uncompressed(request)) || request.Fields[0].Value != accepted {
			t.Errorf("%q: want %t, and false for a copy that is uncompressed", accepted, want)
		}
	}
}
