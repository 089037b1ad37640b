package gateway

import (
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/model"
)

// These conditions have the same name on every kind that has them. Each is true unless it has a fault.
const (
	conditionAccepted     = string(gatewayv1.GatewayConditionAccepted)
	conditionProgrammed   = string(gatewayv1.GatewayConditionProgrammed)
	conditionResolvedRefs = string(gatewayv1.GatewayConditionResolvedRefs)
)

// fault is a condition that says what is wrong with an object or a listener. Each also becomes a [model.Problem].
type fault struct {
	// condition and reason are Gateway API's names, such as ResolvedRefs and RefNotPermitted.
	condition, reason string
	// cause, fix and about are as in a [model.Problem].
	cause, fix string
	about      model.Kind
}

// newFault returns a fault from Gateway API's constants, which have other types for each kind.
func newFault[Condition, Reason ~string](condition Condition, reason Reason, cause, fix string) *fault {
	return &fault{condition: string(condition), reason: string(reason), cause: cause, fix: fix}
}

// causedBy records that the cause lies in another object, which is of that kind, and returns f.
func (f *fault) causedBy(kind model.Kind) *fault {
	f.about = kind
	return f
}

// faults holds faults in the order in which they were found. The first of each condition is the one in the status.
type faults []*fault

// add adds a fault unless it is nil.
func (all *faults) add(f *fault) {
	if f != nil {
		*all = append(*all, f)
	}
}

// first returns the first fault of a condition, or nil.
func (all faults) first(condition string) *fault {
	if i := slices.IndexFunc(all, func(f *fault) bool { return f.condition == condition }); i >= 0 {
		return all[i]
	}
	return nil
}

func (all faults) equal(other faults) bool {
	return slices.EqualFunc(all, other, func(a, b *fault) bool { return *a == *b })
}
