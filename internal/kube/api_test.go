package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

// fakeAPI stores objects, and serves their pages, watches and patches. All are in one
// namespace. The tests in test/ use real servers.
type fakeAPI struct {
	*fakeServer
	t *testing.T

	mu      sync.Mutex
	objects map[string]map[string]object // by plural and name
	history []change
	version int
	// oldest is the first version that a watch may resume from.
	oldest int
	// news is closed by each change, and cut to end the watches.
	news, cut chan struct{}
	// answers holds the status for requests, which are named as in "list secrets".
	answers map[string]int
	counts  map[string]int
	noCRD   bool
}

type change struct {
	Type    watch.EventType `json:"type"`
	Object  object          `json:"object"`
	plural  string
	version int
}

func newFakeAPI(t *testing.T) *fakeAPI {
	t.Parallel()
	a := &fakeAPI{
		t: t, objects: map[string]map[string]object{}, version: 1, answers: map[string]int{}, counts: map[string]int{},
		news: make(chan struct{}), cut: make(chan struct{}),
	}
	mux := http.NewServeMux()
	for _, r := range kinds {
		a.objects[r.plural] = map[string]object{}
		base := strings.Replace("/apis/"+r.group.String(), "/apis/v1", "/api/v1", 1)
		for _, path := range []string{"/", "/namespaces/{namespace}/"} {
			for _, tail := range []string{"", "/{name}", "/{name}/status"} {
				if tail == "" || path != "/" {
					mux.HandleFunc(base+path+r.plural+tail, func(w http.ResponseWriter, req *http.Request) { a.serve(w, req, r) })
				}
			}
		}
	}
	mux.HandleFunc("/apis/{group}/{version}", func(w http.ResponseWriter, req *http.Request) {
		var served metav1.APIResourceList
		for _, k := range kinds {
			if req.URL.Path == "/apis/"+k.group.String() {
				served.APIResources = append(served.APIResources, metav1.APIResource{Name: k.plural})
			}
		}
		a.with(func() {
			if a.noCRD {
				w.WriteHeader(http.StatusNotFound)
			} else {
				_ = json.NewEncoder(w).Encode(served)
			}
		})
	})
	a.fakeServer = &fakeServer{Server: httptest.NewUnstartedServer(mux)}
	a.EnableHTTP2, a.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	a.StartTLS()
	t.Cleanup(a.stop)
	return a
}

func (a *fakeAPI) with(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	f()
}

func (a *fakeAPI) count(request string) (n int) {
	a.with(func() { n = a.counts[request] })
	return n
}

func (a *fakeAPI) answer(request string, status int) { a.with(func() { a.answers[request] = status }) }

// interrupt ends the watches, and calls f before any can resume.
func (a *fakeAPI) interrupt(f func()) {
	a.with(func() {
		close(a.cut)
		a.cut = make(chan struct{})
		f()
	})
}

func (a *fakeAPI) put(r *kind, o object) { a.with(func() { a.record(r, watch.Modified, o) }) }

func (a *fakeAPI) record(r *kind, event watch.EventType, o object) {
	a.version++
	o, _ = o.DeepCopyObject().(object)
	o.GetObjectKind().SetGroupVersionKind(r.group.WithKind(string(r.name)))
	o.SetResourceVersion(strconv.Itoa(a.version))
	if a.objects[r.plural][o.GetName()] = o; event == watch.Deleted {
		delete(a.objects[r.plural], o.GetName())
	}
	a.history = append(a.history, change{event, o, r.plural, a.version})
	close(a.news)
	a.news = make(chan struct{})
}

func verbOf(req *http.Request) string {
	switch query := req.URL.Query(); {
	case req.Method != http.MethodGet, req.PathValue("name") != "":
		return strings.ToLower(req.Method)
	case query.Has("watch"):
		return "watch"
	case query.Has("continue"):
		return "continue"
	case req.PathValue("namespace") != "":
		return "check"
	}
	return "list"
}

func (a *fakeAPI) serve(w http.ResponseWriter, req *http.Request, r *kind) {
	w.Header().Set("Content-Type", "application/json")
	body, _ := io.ReadAll(req.Body)
	a.mu.Lock()
	defer a.mu.Unlock()
	verb := verbOf(req)
	a.counts[verb+" "+r.plural]++
	stored := a.objects[r.plural][req.PathValue("name")]
	switch status := a.answers[verb+" "+r.plural]; {
	case status != 0:
		w.WriteHeader(status)
	case r.crd && a.noCRD, stored == nil && req.PathValue("name") != "":
		w.WriteHeader(http.StatusNotFound)
	case verb == "watch":
		a.stream(w, req, r)
	case verb == "get":
		_ = json.NewEncoder(w).Encode(stored)
	case verb == "post":
		var event corev1.Event
		if err := json.Unmarshal(body, &event); err != nil || a.objects[r.plural][event.Name] != nil {
			w.WriteHeader(http.StatusConflict)
			return
		}
		a.record(r, watch.Added, &event)
	case verb == "patch":
		patched, _ := stored.DeepCopyObject().(object)
		if err := json.Unmarshal(body, patched); err != nil || patched.GetResourceVersion() != stored.GetResourceVersion() {
			w.WriteHeader(http.StatusConflict)
			return
		}
		patched.SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: req.FormValue("fieldManager"), Subresource: "status"}})
		a.record(r, watch.Modified, patched)
	default:
		a.page(w, req, r)
	}
}

func (a *fakeAPI) page(w http.ResponseWriter, req *http.Request, r *kind) {
	var list struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta `json:"metadata"`
		Items    []object        `json:"items"`
	}
	list.APIVersion, list.Kind, list.Metadata.ResourceVersion = r.group.String(), string(r.name)+"List", strconv.Itoa(a.version)
	if r.metadataOnly {
		list.APIVersion, list.Kind = metav1.SchemeGroupVersion.String(), "PartialObjectMetadataList"
	}
	limit, _ := strconv.Atoi(req.FormValue("limit"))
	for _, name := range slices.Sorted(maps.Keys(a.objects[r.plural])) {
		if name >= req.FormValue("continue") {
			if len(list.Items) == limit {
				list.Metadata.Continue = name
				break
			}
			list.Items = append(list.Items, a.objects[r.plural][name])
		}
	}
	_ = json.NewEncoder(w).Encode(list)
}

// stream lets go of the mutex while it waits.
func (a *fakeAPI) stream(w http.ResponseWriter, req *http.Request, r *kind) {
	from, _ := strconv.Atoi(req.FormValue("resourceVersion"))
	if from < a.oldest {
		fmt.Fprint(w, `{"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}}`)
		return
	}
	for cut := a.cut; cut == a.cut && req.Context().Err() == nil; {
		for _, c := range a.history {
			if c.plural == r.plural && c.version > from {
				from = c.version
				_ = json.NewEncoder(w).Encode(c)
			}
		}
		news := a.news
		a.mu.Unlock()
		_ = http.NewResponseController(w).Flush()
		select {
		case <-req.Context().Done():
		case <-cut:
		case <-news:
		}
		a.mu.Lock()
	}
}

// node is a client for the class "lbd", which reports as the daemon does.
type node struct {
	*Client
	logged *logBuffer
	stop   func()
}

func (a *fakeAPI) start(listen ...string) node {
	return a.startWith(func(cfg *config.Config) {
		for _, address := range listen {
			cfg.Services = append(cfg.Services, classService(address))
		}
	})
}

func (a *fakeAPI) startWith(edit func(*config.Config)) node {
	cfg := a.configFor(a.t, "server: '"+a.URL+"'")
	cfg.Pools = nil
	edit(cfg)
	n := node{logged: &logBuffer{}}
	var err error
	if n.Client, err = New(cfg, slog.New(slog.NewTextHandler(n.logged, nil)), func() {}); err != nil {
		a.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx) })
	n.stop = func() { cancel(); running.Wait() }
	a.t.Cleanup(n.stop)
	return n
}

func classService(listen string) model.Service {
	return model.Service{Listen: []netip.AddrPort{netip.MustParseAddrPort(listen)}, L7: &model.L7{Ingress: &model.Ingress{Class: "lbd", WriteStatus: true}}}
}

const vip = "10.0.0.100:80"

func (n node) await(t *testing.T, what string, done func(resource.Set) bool) (objects resource.Set) {
	t.Helper()
	eventually.True(t, patience, what, func() (ok bool) {
		objects, ok = n.Objects()
		return ok && done(objects)
	})
	return objects
}

func (n node) listed(t *testing.T) resource.Set {
	t.Helper()
	return n.await(t, "every watch", func(resource.Set) bool { return n.Err() == nil })
}

// report says that the Ingresses of the class are served.
func (n node) report(t *testing.T, problems ...model.Problem) {
	t.Helper()
	n.Report(&model.Model{RouteTables: map[string]*model.RouteTable{"lbd": {Objects: n.origins(t)}}, Problems: problems})
}

// origins lists the Ingresses of the class, in the order of their names.
func (n node) origins(t *testing.T) (all []model.Origin) {
	t.Helper()
	for _, o := range n.listed(t).Ingresses {
		all = append(all, originOf(o.Name))
	}
	slices.SortFunc(all, func(a, b model.Origin) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func originOf(name string) model.Origin {
	return model.Origin{Kind: model.KindIngress, Namespace: "n", Name: name, UID: string(named(name).UID)}
}

func named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "n", Name: name, UID: types.UID("uid-" + name)}
}

func ingressOf(name, class string, addresses ...string) *networkingv1.Ingress {
	o := &networkingv1.Ingress{ObjectMeta: named(name), Spec: networkingv1.IngressSpec{IngressClassName: &class}}
	for _, ip := range addresses {
		o.Status.LoadBalancer.Ingress = append(o.Status.LoadBalancer.Ingress, networkingv1.IngressLoadBalancerIngress{IP: ip})
	}
	return o
}
