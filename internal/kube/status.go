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
	"github.com/lbd/lbd/internal/ingress"
)

// maxTruce bounds the pause before lbd writes again what another writer has undone.
const maxTruce = 5 * time.Minute

type balancers = []networkingv1.IngressLoadBalancerIngress

// statusWriter keeps the VIPs of each class in its Ingresses' status.
type statusWriter struct {
	*writer
	// vips has an entry for each class, in the order of the addresses.
	vips      map[string]balancers
	standings *store[*networkingv1.Ingress, standing]

	// served holds the Ingresses of result.
	result *ingress.Result
	served map[types.UID]bool
	turns  map[types.UID]*turn
}

// standing is an Ingress's status, while it is of one of lbd's classes or still
// shows their addresses.
type standing struct {
	key     types.NamespacedName
	uid     types.UID
	version string
	// class is the one that it has, or has left.
	class         string
	left          bool
	shown, wanted balancers
}

// turn is the recent history of the writes to one Ingress.
type turn struct {
	attempts
	// written is what was last written over, and truce how long the same must then wait.
	written *standing
	truce   time.Duration
	resumes time.Time
}

func newStatusWriter(cfg *config.Config) *statusWriter {
	w := &statusWriter{vips: map[string]balancers{}, turns: map[types.UID]*turn{}}
	for _, class := range cfg.IngressClasses() {
		w.vips[class] = vipsOf(cfg, class)
	}
	w.writer = newWriter("the status of Ingresses", w.agenda)
	w.standings = &store[*networkingv1.Ingress, standing]{keep: w.standingOf, changed: w.wake}
	return w
}

func vipsOf(cfg *config.Config, class string) (vips balancers) {
	var addresses []netip.Addr
	for _, s := range cfg.Services {
		for _, listen := range s.Listen {
			if s.IngressClass() == class && !listen.Addr().IsUnspecified() {
				addresses = append(addresses, listen.Addr().WithZone(""))
			}
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	for _, addr := range slices.Compact(addresses) {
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

func sameAddress(a, b networkingv1.IngressLoadBalancerIngress) bool {
	return a.IP == b.IP && a.Hostname == b.Hostname
}

func sameAddresses(a, b balancers) bool { return slices.EqualFunc(a, b, sameAddress) }

func (w *statusWriter) standingOf(o *networkingv1.Ingress, before *standing) *standing {
	s := &standing{key: keyOf(o), uid: o.UID, version: o.ResourceVersion, class: ingress.ClassOf(o), shown: o.Status.LoadBalancer.Ingress}
	vips, ours := w.vips[s.class]
	if ours && len(vips) > 0 {
		s.wanted = vips
		return s
	}
	// A class that listens only on wildcards has no address to give, and so is as any other.
	s.left = true
	for class, vips := range w.vips {
		wrote := func(f metav1.ManagedFieldsEntry) bool {
			return f.Subresource == "status" && f.Manager == managerFor(class)
		}
		if len(s.shown) > 0 && len(vips) > 0 && slices.ContainsFunc(o.ManagedFields, wrote) {
			s.class = class
			return s
		}
	}
	// The addresses may have been right before lbd came, and so be on record as another's.
	if before == nil || before.uid != s.uid || !sameAddresses(before.shown, s.shown) {
		return nil
	}
	s.class = before.class
	s.wanted = slices.DeleteFunc(slices.Clone(s.shown), func(shown networkingv1.IngressLoadBalancerIngress) bool {
		return slices.ContainsFunc(w.vips[s.class], func(vip networkingv1.IngressLoadBalancerIngress) bool { return sameAddress(vip, shown) })
	})
	if len(s.wanted) == len(s.shown) {
		return nil
	}
	return s
}

func (w *statusWriter) take(result *ingress.Result) {
	w.result = result
	if w.served == nil {
		w.served = map[types.UID]bool{}
	}
	clear(w.served)
	for _, class := range result.Classes {
		for _, ref := range class.Ingresses {
			w.served[ref.UID] = true
		}
	}
}

func (w *statusWriter) agenda(result *ingress.Result, now time.Time) (a agenda) {
	maps.DeleteFunc(w.turns, func(_ types.UID, t *turn) bool { return now.Sub(t.at) > 2*maxTruce })
	var due []*standing
	for _, s := range *w.standings.all() {
		if sameAddresses(s.shown, s.wanted) {
			continue
		}
		if result != w.result {
			w.take(result)
		}
		// An address tells users that the routes are in force.
		if !s.left && !w.served[s.uid] {
			continue
		}
		if t := w.turns[s.uid]; t != nil {
			a.failing = cmp.Or(a.failing, t.err)
			if t.written == s || !a.due(t.next(s), now) {
				continue
			}
		}
		due = append(due, s)
	}
	// By chance, so that the nodes share a backlog and do not all write the same.
	rand.Shuffle(len(due), func(i, j int) { due[i], due[j] = due[j], due[i] })
	slices.SortStableFunc(due, func(a, b *standing) int { return cmp.Compare(w.turns[a.uid].penalty(), w.turns[b.uid].penalty()) })
	for _, s := range due[:min(len(due), batch)] {
		a.jobs = append(a.jobs, func(ctx context.Context, l *link) error { return w.write(ctx, l, s) })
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

// repeats reports whether s asks for what lbd has written already.
func (t *turn) repeats(s *standing) bool {
	return t.written != nil && sameAddresses(t.written.wanted, s.wanted)
}

func (t *turn) next(s *standing) time.Time {
	if t.repeats(s) && t.resumes.After(t.at) {
		return t.resumes
	}
	return t.at
}

func (w *statusWriter) write(ctx context.Context, l *link, s *standing) error {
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
	patch.Metadata.ResourceVersion, patch.Status.LoadBalancer.Ingress = s.version, s.wanted
	request := l.request(http.MethodPatch, ingresses, s.key.Namespace).Name(s.key.Name).SubResource("status").Param("fieldManager", managerFor(s.class))
	err := mergePatch(request, patch).Do(ctx).Error()
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		err = errSuperseded
	}

	t := cmp.Or(w.turns[s.uid], &turn{})
	w.turns[s.uid] = t
	if t.note(err); err == nil {
		if !t.repeats(s) {
			t.truce = 0
		}
		t.written, t.truce = s, min(max(2*t.truce, minRetry), maxTruce)
		t.at, t.resumes = time.Now(), time.Now().Add(t.truce)
	}
	return err
}
