package kube

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube/ingress"
)

// maxTruce bounds the pause before lbd writes again what another writer has undone.
const maxTruce = 5 * time.Minute

type balancers = []networkingv1.IngressLoadBalancerIngress

// statusWriter keeps the VIPs of each class in the status of the Ingresses that lbd
// serves, and out of that of the others.
type statusWriter struct {
	*writer
	// vips has an entry for each class, in the order of the addresses.
	vips      map[string]balancers
	standings *store[*networkingv1.Ingress, standing]

	// served says of each Ingress of result whether it is, and unservedSince since when it is not.
	result        *ingress.Result
	served        map[types.UID]bool
	unservedSince map[types.UID]time.Time
	turns         map[types.UID]*turn
}

// standing is an Ingress's status, while it is of one of lbd's classes or still
// shows their addresses.
type standing struct {
	key     types.NamespacedName
	uid     types.UID
	version string
	// class is the one that it has, or has left.
	class string
	left  bool
	// foreign holds those of shown that are not lbd's.
	shown, foreign balancers
}

// turn is the recent history of the writes to one Ingress.
type turn struct {
	attempts
	// written is what wrote last replaced, and truce how long the same write must then wait.
	written *standing
	wrote   balancers
	truce   time.Duration
	resumes time.Time
}

func newStatusWriter(cfg *config.Config) *statusWriter {
	w := &statusWriter{vips: map[string]balancers{}, served: map[types.UID]bool{}, turns: map[types.UID]*turn{}}
	for _, class := range cfg.IngressClasses() {
		w.vips[class] = vipsOf(cfg, class)
	}
	w.writer = newWriter("the status of Ingresses", w.agenda)
	w.standings = &store[*networkingv1.Ingress, standing]{keep: w.standingOf, changed: w.wake}
	return w
}

// vipsOf leaves out an address if any service of the class that listens on it has writeStatus off.
func vipsOf(cfg *config.Config, class string) (vips balancers) {
	written := map[netip.Addr]bool{}
	for _, s := range cfg.Services {
		for _, listen := range s.Listen {
			if addr := listen.Addr().WithZone(""); s.IngressClass() == class && !addr.IsUnspecified() {
				soFar, known := written[addr]
				written[addr] = s.L7.Ingress.WriteStatus && (soFar || !known)
			}
		}
	}
	maps.DeleteFunc(written, func(_ netip.Addr, on bool) bool { return !on })
	for _, addr := range slices.SortedFunc(maps.Keys(written), netip.Addr.Compare) {
		vips = append(vips, networkingv1.IngressLoadBalancerIngress{IP: addr.String()})
	}
	return vips
}

// managerFor is the name under which the API records a class's writes. By it, lbd knows
// its own even after a restart, and leaves alone the same address from another writer.
func managerFor(class string) string {
	const longest = 128
	name := "lbd/" + class
	return name[:min(len(name), longest)]
}

// removalManager takes lbd's addresses off. The API records the whole list as its last
// writer's, so under a class's name the addresses that stay would pass for lbd's.
const removalManager = "lbd"

func sameAddress(a, b networkingv1.IngressLoadBalancerIngress) bool {
	return a.IP == b.IP && a.Hostname == b.Hostname
}

func sameAddresses(a, b balancers) bool { return slices.EqualFunc(a, b, sameAddress) }

func (w *statusWriter) standingOf(o *networkingv1.Ingress, before *standing) *standing {
	s := &standing{key: keyOf(o), uid: o.UID, version: o.ResourceVersion, class: ingress.ClassOf(o), shown: o.Status.LoadBalancer.Ingress}
	// A class with no address to write is as any other controller's.
	s.left = len(w.vips[s.class]) == 0
	for class, vips := range w.vips {
		wrote := func(f metav1.ManagedFieldsEntry) bool {
			return f.Subresource == "status" && f.Manager == managerFor(class)
		}
		if len(s.shown) > 0 && len(vips) > 0 && slices.ContainsFunc(o.ManagedFields, wrote) {
			if s.left {
				s.class = class
			}
			return s
		}
	}
	if s.left {
		// The addresses may have been right before lbd came, and so be on record as another's.
		if before == nil || before.uid != s.uid || !sameAddresses(before.shown, s.shown) {
			return nil
		}
		s.class = before.class
	}
	s.foreign = slices.DeleteFunc(slices.Clone(s.shown), func(shown networkingv1.IngressLoadBalancerIngress) bool {
		return slices.ContainsFunc(w.vips[s.class], func(vip networkingv1.IngressLoadBalancerIngress) bool { return sameAddress(vip, shown) })
	})
	if s.left && len(s.foreign) == len(s.shown) {
		return nil
	}
	return s
}

// writesAny reports whether any class has an address to write.
func (w *statusWriter) writesAny() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(w.vips)), func(vips balancers) bool { return len(vips) > 0 })
}

func (w *statusWriter) take(result *ingress.Result, now time.Time) {
	since := map[types.UID]time.Time{}
	clear(w.served)
	for _, class := range result.Classes {
		for _, ref := range class.Ingresses {
			w.served[ref.UID] = true
		}
		for _, ref := range class.Unserved {
			w.served[ref.UID], since[ref.UID] = false, cmp.Or(w.unservedSince[ref.UID], now)
		}
	}
	w.result, w.unservedSince = result, since
}

// wanted returns what the status is to show. An address tells users, and external-dns,
// that the routes are in force.
func (w *statusWriter) wanted(s *standing) balancers {
	switch served, known := w.served[s.uid]; {
	case s.left, known && !served:
		return s.foreign
	case served:
		return w.vips[s.class]
	}
	return s.shown
}

func (w *statusWriter) agenda(result *ingress.Result, now time.Time) (a agenda) {
	maps.DeleteFunc(w.turns, func(_ types.UID, t *turn) bool { return now.Sub(t.at) > 2*maxTruce })
	if result != w.result {
		w.take(result, now)
	}
	var due []*standing
	for _, s := range *w.standings.all() {
		wanted := w.wanted(s)
		// An Ingress keeps its address while the objects of one change arrive.
		if sameAddresses(s.shown, wanted) || !a.due(w.unservedSince[s.uid].Add(settle), now) {
			continue
		}
		if t := w.turns[s.uid]; t != nil {
			a.failing = cmp.Or(a.failing, t.err)
			if t.written == s || !a.due(t.next(wanted), now) {
				continue
			}
		}
		due = append(due, s)
	}
	// By chance, so that the nodes share a backlog and do not all write the same.
	rand.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
	slices.SortStableFunc(due, func(a, b *standing) int { return cmp.Compare(w.turns[a.uid].penalty(), w.turns[b.uid].penalty()) })
	for _, s := range due[:min(len(due), batch)] {
		wanted := w.wanted(s)
		a.jobs = append(a.jobs, func(ctx context.Context, l *link) error { return w.write(ctx, l, s, wanted) })
	}
	return a
}

// penalty puts last the Ingresses whose writes are refused.
func (t *turn) penalty() time.Duration {
	if t == nil {
		return 0
	}
	return t.pause
}

// repeats reports whether lbd has written these addresses already.
func (t *turn) repeats(wanted balancers) bool {
	return t.written != nil && sameAddresses(t.wrote, wanted)
}

func (t *turn) next(wanted balancers) time.Time {
	if t.repeats(wanted) && t.resumes.After(t.at) {
		return t.resumes
	}
	return t.at
}

func (w *statusWriter) write(ctx context.Context, l *link, s *standing, wanted balancers) error {
	if w.standings.find(s.key) != s {
		return errSuperseded
	}
	var patch struct {
		Metadata precondition `json:"metadata"`
		Status   struct {
			LoadBalancer struct {
				Ingress balancers `json:"ingress"`
			} `json:"loadBalancer"`
		} `json:"status"`
	}
	patch.Metadata.ResourceVersion, patch.Status.LoadBalancer.Ingress = s.version, wanted
	manager := managerFor(s.class)
	if !sameAddresses(wanted, w.vips[s.class]) {
		manager = removalManager
	}
	request := l.request(http.MethodPatch, ingresses, s.key.Namespace).Name(s.key.Name).SubResource("status").Param("fieldManager", manager)
	err := mergePatch(request, patch).Do(ctx).Error()
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = errSuperseded
	}

	t := cmp.Or(w.turns[s.uid], &turn{})
	w.turns[s.uid] = t
	if t.note(err); err == nil {
		if !t.repeats(wanted) {
			t.truce = 0
		}
		t.written, t.wrote, t.truce = s, wanted, min(max(2*t.truce, minRetry), maxTruce)
		t.at, t.resumes = time.Now(), time.Now().Add(t.truce)
	}
	return err
}
