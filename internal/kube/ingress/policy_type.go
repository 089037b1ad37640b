package ingress

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Where the API serves a [Policy].
const (
	PolicyGroup    = "gateway.networking.x-k8s.io"
	PolicyVersion  = "v1alpha1"
	PolicyResource = "xbackendtrafficpolicies"
)

// Policy is what lbd reads of Gateway API's XBackendTrafficPolicy.
type Policy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              PolicySpec `json:"spec"`
}

// PolicyList is the API's answer to a list.
type PolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []Policy `json:"items"`
}

// PolicySpec is a [Policy]'s spec.
type PolicySpec struct {
	TargetRefs      []TargetRef      `json:"targetRefs"`
	RetryConstraint *RetryConstraint `json:"retryConstraint,omitempty"`
	// SessionPersistence is read only to say that it has no effect.
	SessionPersistence *struct{} `json:"sessionPersistence,omitempty"`
}

// TargetRef names an object in the policy's namespace.
type TargetRef struct {
	Group string `json:"group"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
}

// RetryConstraint is a retry budget. What it leaves out has its default.
type RetryConstraint struct {
	Budget       Budget `json:"budget,omitzero"`
	MinRetryRate Rate   `json:"minRetryRate,omitzero"`
}

// Budget is the share of tries that may be retries.
type Budget struct {
	Percent  *int64 `json:"percent,omitempty"`
	Interval string `json:"interval,omitempty"`
}

// Rate is a count for each interval.
type Rate struct {
	Count    *int64 `json:"count,omitempty"`
	Interval string `json:"interval,omitempty"`
}

// DeepCopyObject makes it a [runtime.Object].
func (p *Policy) DeepCopyObject() runtime.Object { return p.deepCopy() }

func (p *Policy) deepCopy() *Policy {
	out := &Policy{TypeMeta: p.TypeMeta, ObjectMeta: *p.DeepCopy(), Spec: PolicySpec{
		TargetRefs:         slices.Clone(p.Spec.TargetRefs),
		RetryConstraint:    clone(p.Spec.RetryConstraint),
		SessionPersistence: clone(p.Spec.SessionPersistence),
	}}
	if c := out.Spec.RetryConstraint; c != nil {
		c.Budget.Percent, c.MinRetryRate.Count = clone(c.Budget.Percent), clone(c.MinRetryRate.Count)
	}
	return out
}

// DeepCopyObject makes it a [runtime.Object].
func (l *PolicyList) DeepCopyObject() runtime.Object {
	out := &PolicyList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].deepCopy())
	}
	return out
}

func clone[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
