package kube

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube/ingress"
	"github.com/lbd/lbd/internal/model"
)

func problemOf(name string) ingress.Problem {
	return ingress.Problem{
		Object: ingress.Ref{Kind: ingress.KindIngress, Namespace: "n", Name: name, UID: named(name).UID},
		Reason: ingress.InvalidRule, Message: "the cause",
	}
}

func (a *miniAPI) awaitEvent(p ingress.Problem, count int32) (event *corev1.Event) {
	a.t.Helper()
	await(a.t, fmt.Sprintf("the count %d on %v", count, p), func() bool {
		a.with(func() { event, _ = a.objects["events"][eventName(p)].(*corev1.Event) })
		return event != nil && event.Count == count
	})
	return event
}

func (a *miniAPI) ingress(name string) (o *networkingv1.Ingress) {
	a.with(func() { o, _ = a.objects["ingresses"][name].(*networkingv1.Ingress) })
	return o.DeepCopy()
}

func (a *miniAPI) addresses(name string) string {
	var all []string
	for _, b := range a.ingress(name).Status.LoadBalancer.Ingress {
		all = append(all, b.IP)
	}
	return strings.Join(all, " ")
}

func (a *miniAPI) awaitAddresses(name, want string) {
	a.t.Helper()
	await(a.t, fmt.Sprintf("%q in the status of %s", want, name), func() bool { return a.addresses(name) == want })
}

func (a *miniAPI) reclass(name, class string) {
	o := a.ingress(name)
	o.Spec.IngressClassName = &class
	a.put(ingresses, o)
}

func TestNodesShareOneEventForEachProblem(t *testing.T) {
	a := newMiniAPI(t)
	fresh, seen, old := problemOf("fresh"), problemOf("seen"), problemOf("old")
	a.put(events, eventOf(seen, time.Now().Add(-renewal/2)))
	a.put(events, eventOf(old, time.Now().Add(-renewal-time.Minute)))
	nodes := []node{a.start(vip), a.start(vip)}
	for _, n := range nodes {
		n.report(t, fresh, seen, old)
	}
	await(t, "both nodes to look", func() bool { return a.count("get events") >= 6 })
	a.awaitEvent(old, 2)
	got := a.awaitEvent(fresh, 1)
	want := corev1.ObjectReference{APIVersion: "networking.k8s.io/v1", Kind: "Ingress", Namespace: "n", Name: "fresh", UID: "uid-fresh"}
	if got.InvolvedObject != want || got.Type != "Warning" || got.Reason != "InvalidRule" || got.Message != "the cause" {
		t.Errorf("the Event is %+v", got)
	}
	for _, n := range nodes {
		n.stop()
	}
	a.awaitEvent(seen, 1)
	a.awaitEvent(old, 2)
}

func TestAProblemThatComesBackIsCounted(t *testing.T) {
	a := newMiniAPI(t)
	again := problemOf("again")
	a.put(events, eventOf(again, time.Now().Add(-time.Minute)))
	n := a.start(vip)
	n.report(t, problemOf("other"))
	a.awaitEvent(problemOf("other"), 1)
	n.report(t, problemOf("other"), again)
	if a.awaitEvent(again, 2); a.count("get events") != 2 {
		t.Errorf("%d looks for two problems", a.count("get events"))
	}
}

func TestAnEventIsDueOnceItHasSettledAndBeforeItsHour(t *testing.T) {
	a := newMiniAPI(t)
	n, w, now := a.start(vip), newEventWriter(), time.Now()
	n.listed(t)
	lasting := &ingress.Result{Problems: []ingress.Problem{problemOf("lasting")}}
	if todo := w.agenda(&ingress.Result{Problems: append(lasting.Problems, problemOf("brief"))}, now); len(todo.jobs) > 0 || todo.next != now.Add(settle) {
		t.Fatalf("at first: %+v", todo)
	}
	todo := w.agenda(lasting, now.Add(settle))
	if len(todo.jobs) != 1 || n.try(t.Context(), todo.jobs[0]) != nil {
		t.Fatalf("once it has settled: %+v", todo)
	}
	if after := time.Until(w.agenda(lasting, now.Add(time.Minute)).next); after < renewal || after > 40*time.Minute {
		t.Errorf("it is renewed after %v", after)
	}
}

func TestAnEventsNameIsValidAndItsOwn(t *testing.T) {
	p := problemOf(strings.Repeat("a.", 126) + "a")
	other := p
	other.Message = "another cause"
	if name := eventName(p); validation.IsDNS1123Subdomain(name) != nil || name == eventName(other) {
		t.Errorf("the name is %s", name)
	}
}

func TestRefusedWritesShowAndAreRetriedWithoutBreakingTheWatches(t *testing.T) {
	a := newMiniAPI(t)
	a.put(ingresses, ingressOf("web", "lbd"))
	a.answer("post events", http.StatusForbidden)
	a.answer("patch ingresses", http.StatusServiceUnavailable)
	n := a.start(vip)
	n.report(t, problemOf("web"))
	await(t, "both shortfalls", func() bool { return len(n.Shortfalls()) == 2 })
	if got := n.Shortfalls()[0]; !strings.Contains(got, "cannot write Events") || !strings.Contains(got, "examples/rbac") {
		t.Errorf("it says %q", got)
	}
	a.answer("post events", 0)
	a.answer("patch ingresses", 0)
	a.awaitEvent(problemOf("web"), 1)
	a.awaitAddresses("web", "10.0.0.100")
	await(t, "no shortfall", func() bool { return len(n.Shortfalls()) == 0 })
	if a.count("watch services") != 1 {
		t.Errorf("%d watches", a.count("watch services"))
	}
}

func TestStatusIsWrittenOnlyWhereItDiffers(t *testing.T) {
	a := newMiniAPI(t)
	const vips = "10.0.0.100 fd00::1"
	a.put(ingresses, ingressOf("new", "lbd"))
	a.put(ingresses, ingressOf("taken-over", "lbd", "10.9.9.9"))
	a.put(ingresses, ingressOf("right", "lbd", strings.Fields(vips)...))
	a.put(ingresses, ingressOf("same-address", "other", "10.0.0.100"))
	listen := []string{"[fd00::1]:80", vip, "10.0.0.100:443", "0.0.0.0:8080"}
	n := a.start(listen...)
	n.report(t)
	a.put(ingresses, ingressOf("not-yet-served", "lbd"))
	a.awaitAddresses("new", vips)
	a.awaitAddresses("taken-over", vips)

	a.reclass("right", "other")
	a.awaitAddresses("right", "")
	n.stop()
	a.reclass("new", "other")
	if a.addresses("not-yet-served") != "" {
		t.Error("an Ingress has its address before its routes")
	}
	n = a.start(listen...)
	n.report(t)
	a.awaitAddresses("new", "")
	a.awaitAddresses("not-yet-served", vips)
	if n.stop(); a.count("patch ingresses") != 5 || a.addresses("same-address") != "10.0.0.100" {
		t.Errorf("%d writes, and another class's status is %q", a.count("patch ingresses"), a.addresses("same-address"))
	}
}

func TestOnlyItsOwnAddressLeavesAnUnservedIngress(t *testing.T) {
	a := newMiniAPI(t)
	formerVIP := ingressOf("former-vip", "lbd", "10.0.0.99")
	formerVIP.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "lbd/lbd", Subresource: "status"}}
	a.put(ingresses, formerVIP)
	a.put(ingresses, ingressOf("new", "lbd"))
	a.put(ingresses, ingressOf("theirs", "lbd", "10.9.9.9"))
	a.put(ingresses, ingressOf("shared", "lbd", "10.9.9.9", "10.0.0.100"))
	n, class := a.start(vip), &ingress.Class{}
	for _, o := range n.listed(t).Ingresses {
		class.Ingresses = append(class.Ingresses, ingress.Ref{UID: o.UID})
	}
	class.Unserved = class.Ingresses
	result := &ingress.Result{Classes: map[string]*ingress.Class{"lbd": class}}
	n.Report(result)
	a.awaitAddresses("former-vip", "")
	a.awaitAddresses("shared", "10.9.9.9")
	if n.stop(); a.count("patch ingresses") != 2 {
		t.Errorf("%d writes", a.count("patch ingresses"))
	}

	w := &statusWriter{vips: map[string]balancers{"lbd": {{IP: "10.0.0.100"}}}, served: map[types.UID]bool{}}
	w.take(result, time.Now())
	if got := w.wanted(w.standingOf(a.ingress("shared"), nil)); len(got) != 1 {
		t.Errorf("after its own write, lbd would leave %v", got)
	}
}

func TestWriteStatusKeepsAnAddressBack(t *testing.T) {
	service := func(listen string, writes bool) model.Service {
		return model.Service{Listen: []netip.AddrPort{netip.MustParseAddrPort(listen)}, L7: &model.L7{Ingress: &model.Ingress{Class: "lbd", WriteStatus: writes}}}
	}
	cfg := &config.Config{Services: []model.Service{service("10.0.0.1:80", false), service("10.0.0.1:443", true), service("10.0.0.2:80", true)}}
	if got := vipsOf(cfg, "lbd"); len(got) != 1 || got[0].IP != "10.0.0.2" {
		t.Errorf("it would write %v", got)
	}
}

func TestAStatusThatIsUndoneIsWrittenEverMoreSlowly(t *testing.T) {
	a := newMiniAPI(t)
	a.put(ingresses, ingressOf("web", "lbd"))
	n := a.start(vip)
	began := time.Now()
	n.report(t)
	for range 2 {
		a.awaitAddresses("web", "10.0.0.100")
		a.put(ingresses, ingressOf("web", "lbd", "10.9.9.9"))
	}
	if a.awaitAddresses("web", "10.0.0.100"); time.Since(began) < 3*minRetry {
		t.Errorf("three writes in %v", time.Since(began))
	}
}

func TestAWildcardGivesNoAddress(t *testing.T) {
	w := &statusWriter{vips: map[string]balancers{"lbd": nil}}
	o := ingressOf("web", "lbd", "10.9.9.9")
	o.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "lbd/lbd", Subresource: "status"}}
	if s := w.standingOf(o, nil); s != nil {
		t.Errorf("it would write %+v", s)
	}
}

func TestABacklogOfStatusDelaysNothingElse(t *testing.T) {
	a := newMiniAPI(t)
	const many = 1500
	for i := range many {
		a.put(ingresses, ingressOf(fmt.Sprint("i", i), "lbd"))
	}
	n := a.start(vip)
	began := time.Now()
	n.report(t, problemOf("i0"))
	a.awaitEvent(problemOf("i0"), 1)
	a.put(services, service("late"))
	n.awaitServices(t, "late")
	if written := a.count("patch ingresses"); written == many || written > 1+int(time.Since(began)/writeGap) {
		t.Errorf("%d writes in %v", written, time.Since(began))
	}
}
