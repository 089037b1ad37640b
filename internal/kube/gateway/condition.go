package gateway

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

// conditions returns a condition of each of the positive types, which is true unless it has a fault. A fault of any
// other type, such as Conflicted, adds a condition that is true.
func (all faults) conditions(generation int64, positive ...string) []metav1.Condition {
	conditions := make([]metav1.Condition, 0, len(positive))
	for _, name := range positive {
		c := metav1.Condition{Type: name, Status: metav1.ConditionTrue, Reason: name, ObservedGeneration: generation}
		if f := all.first(name); f != nil {
			c.Status, c.Reason, c.Message = metav1.ConditionFalse, f.reason, f.message()
		}
		conditions = append(conditions, c)
	}
	for _, f := range all {
		if !slices.ContainsFunc(conditions, func(c metav1.Condition) bool { return c.Type == f.condition }) {
			conditions = append(conditions, metav1.Condition{
				Type: f.condition, Status: metav1.ConditionTrue, Reason: f.reason, Message: f.message(), ObservedGeneration: generation,
			})
		}
	}
	return conditions
}

func (f *fault) message() string {
	text := model.Problem{Cause: f.cause, Fix: f.fix}.Message()
	if f.condition == conditionPartiallyInvalid {
		text = "Dropped Rule: " + text // Gateway API requires these first words.
	}
	return resource.Shorten(text, resource.MaxMessageBytes)
}

// as returns the same fault for another condition. It returns nil if f is nil.
func (f *fault) as(condition string) *fault {
	if f == nil {
		return nil
	}
	return newFault(condition, f.reason, f.cause, f.fix).causedBy(f.about)
}

// addProblems reports an object's faults as problems. prefix says which part of the object they concern.
func (t *translation) addProblems(object model.Origin, prefix string, all faults) {
	for _, f := range all {
		// Overlapping hostnames are usual, and harmless since lbd answers a misdirected request with 421.
		if f != awaitingAddress && f.condition != string(gatewayv1.ListenerConditionOverlappingTLSConfig) {
			t.problems.AddAbout(f.about, object, model.Reason(f.reason), prefix+f.cause, f.fix)
		}
	}
}

// setStatus stores an object's status in next. It stores the pointer from last if the content is the same.
func setStatus[Status any](next, last map[model.Origin]*Status, object model.Origin, status *Status) {
	if reflect.DeepEqual(last[object], status) {
		status = last[object]
	}
	next[object] = status
}
