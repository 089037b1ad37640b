package l7_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// stopNow is a shutdown whose time is up.
func (r *rig) stopNow() {
	ctx, expire := context.WithCancel(context.Background())
	expire()
	_ = r.Shutdown(ctx)
}

// stalledJSON begins a JSON response, with an Audit-Id unless that is empty, and sends no more.
func stalledJSON(auditID string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if auditID != "" {
			w.Header().Set("Audit-Id", auditID)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func TestOnlyAnAPIServersWatchEndsCleanlyAtAStop(t *testing.T) {
	const video = "/api/v1/watch/video-17"
	unconfigured := func(*rig) {}
	for name, c := range map[string]struct {
		target, auditID string
		configure       option
		watches         int
	}{
		"an application's path":           {video, "", unconfigured, 0},
		"an application's query":          {"/api/v1/videos?watch=17", "", unconfigured, 0},
		"an application behind the proxy": {"/api/v1/namespaces/a/services/b/proxy" + video + "?watch=1", "1", movingWatches, 0},
		"a list in the namespace watch":   {"/api/v1/namespaces/watch/pods", "1", movingWatches, 0},
		"by its Audit-Id":                 {pods, "1", unconfigured, 1},
		"by MoveWatches":                  {pods, "", movingWatches, 1},
		"by Pool.APIServers":              {pods, "", func(r *rig) { r.pools[0].APIServers = true }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			pairings(t, cleartext, func(t *testing.T, front, back wire) {
				r := start(t, front, back.pool("p", back.serve(t, stalledJSON(c.auditID))), c.configure)
				response, err := r.client.Do(r.request(http.MethodGet, c.target, nil))
				must(t, err)
				defer response.Body.Close()
				equal(t, "watches", r.Stats().Backends[0].Watches, c.watches)
				stopped := make(chan struct{})
				go func() {
					defer close(stopped)
					r.stopNow()
				}()
				_, err = io.ReadAll(response.Body)
				equal(t, fmt.Sprintf("a clean end (%v)", err), err == nil, c.watches == 1)
				r.client.CloseIdleConnections()
				<-stopped
			})
		})
	}
}

// A dashboard passes on some requests to an apiserver, and answers others itself.
func TestOneAuditIDDoesNotMakeWatchesOfAnApplicationsResponses(t *testing.T) {
	backend := frametest.Listen(t)
	r := start(t, h2, h2.pool("p", backend.Address))
	client := r.caller()
	passedOn := client.send(pods)
	server := backend.Peer()
	server.Message(passedOn)
	server.Head(passedOn, false, ":status", "200", "audit-id", "1", "content-type", "application/json")
	client.Want(http2.FrameHeaders, passedOn)
	own := client.send("/api/v1/watch/video-17")
	server.Message(own)
	server.Head(own, false, ":status", "200", "content-type", "application/json")
	client.Want(http2.FrameHeaders, own)
	equal(t, "watches", r.loads(openWatches), "[1]")

	r.stopNow()
	equal(t, "moves", r.watchMoves(l7.GoAwayShutdown), 1)
}

// compressingAPIServer answers a watch as kube-apiserver 1.37 does: if the client accepts gzip
// and asks for initial events, each flush is a gzip member of its own.
func compressingAPIServer(w http.ResponseWriter, r *http.Request) {
	compress := strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") && r.FormValue("sendInitialEvents") == "true"
	if compress {
		w.Header().Set("Content-Encoding", "gzip")
	}
	w.Header().Set("Audit-Id", "1")
	w.Header().Set("Content-Type", "application/json")
	const object = `"object":{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"7"`
	for _, event := range []string{
		`{"type":"ADDED",` + object + "}}}\n",
		`{"type":"BOOKMARK",` + object + `,"annotations":{"k8s.io/initial-events-end":"true"}}}}` + "\n",
	} {
		if compress {
			member := gzip.NewWriter(w)
			_, _ = io.WriteString(member, event)
			_ = member.Flush()
			_ = member.Close()
		} else {
			_, _ = io.WriteString(w, event)
		}
		_ = http.NewResponseController(w).Flush()
	}
	<-r.Context().Done()
}

const watchList = "/api/v1/pods?watch=true&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan"

// watchWithClientGo opens an informer's first watch, and reads its initial events.
func (r *rig) watchWithClientGo(t *testing.T) <-chan watch.Event {
	scheme := runtime.NewScheme()
	must(t, metav1.AddMetaToScheme(scheme))
	metav1.AddToGroupVersion(scheme, metav1.Unversioned)
	config := &rest.Config{Host: r.front.url(r.address)}
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	transport := &http.Transport{Protocols: r.front.protocols()} // It asks for gzip, as client-go's own does.
	t.Cleanup(transport.CloseIdleConnections)
	client, err := rest.UnversionedRESTClientForConfigAndClient(config, &http.Client{Transport: transport})
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*frametest.Patience)
	t.Cleanup(cancel)
	watcher, err := client.Get().RequestURI(watchList).Watch(ctx)
	must(t, err)
	t.Cleanup(watcher.Stop)
	for _, want := range []watch.EventType{watch.Added, watch.Bookmark} {
		equal(t, "an initial event", (<-watcher.ResultChan()).Type, want)
	}
	return watcher.ResultChan()
}

// wantCleanEnd fails on the error after which an informer would list afresh.
func wantCleanEnd(t *testing.T, events <-chan watch.Event) {
	t.Helper()
	select {
	case event, open := <-events:
		if open {
			t.Errorf("the watch ended with %v", event)
		}
	case <-time.After(frametest.Patience):
		t.Error("the watch did not end")
	}
}

func TestAWatchThatItsServerWouldCompress(t *testing.T) {
	begin := func(t *testing.T, options ...option) (*rig, *httptest.Server, <-chan watch.Event) {
		server := httptest.NewUnstartedServer(http.HandlerFunc(compressingAPIServer))
		server.Config.Protocols = h2.protocols()
		server.Start()
		t.Cleanup(server.Close)
		pool := h2.pool("p", netip.MustParseAddrPort(server.Listener.Addr().String()), h2.serve(t, compressingAPIServer))
		pool.Backends[1].Weight = 0
		r := start(t, h2, pool, options...)
		return r, server, r.watchWithClientGo(t)
	}
	sideBySide(t, map[string]func(*testing.T){
		"is moved": func(t *testing.T) {
			r, _, events := begin(t, movingWatches)
			r.pools[0].Backends[0].Leaving = true
			r.weigh(0, 1)
			wantCleanEnd(t, events)
			equal(t, "moves", r.watchMoves(l7.GoAwayDrain), 1)
		},
		"outlives its server": func(t *testing.T) {
			r, server, events := begin(t, movingWatches)
			time.Sleep(settledAge)
			server.CloseClientConnections()
			wantCleanEnd(t, events)
			equal(t, "moves", r.watchMoves(l7.GoAwayDrain), 1)
		},
		"ends at a stop, in a pool that only Audit-Id reveals": func(t *testing.T) {
			r, _, first := begin(t)
			second := r.watchWithClientGo(t)
			equal(t, "watches sent twice", r.Stats().Pools[0].Resent, 1)
			r.stopNow()
			wantCleanEnd(t, first)
			wantCleanEnd(t, second)
			equal(t, "moves", r.watchMoves(l7.GoAwayShutdown), 2)
		},
	})
}

func TestAcceptEncodingIsKeptUnlessAWatchCanDoWithout(t *testing.T) {
	r := start(t, h2, h2.pool("p", h2.serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Accept-Encoding"))
	})), movingWatches)
	r.get(watchList, "Accept-Encoding", "br", "Accept-Encoding", "gzip").want(t, http.StatusOK, "identity")
	r.get(watchList, "Accept-Encoding", "gzip, identity;q=0").want(t, http.StatusOK, "gzip, identity;q=0")
	r.get("/api/v1/pods", "Accept-Encoding", "gzip").want(t, http.StatusOK, "gzip")
}
