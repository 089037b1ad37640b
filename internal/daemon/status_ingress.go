package daemon

import (
	"maps"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/kube/ingress"
)

// status is nil while no service takes Ingresses.
func (p ingressPlan) status(listed bool) *admin.Ingress {
	if p.result == nil || len(p.result.Classes) == 0 {
		return nil
	}
	status := &admin.Ingress{Listed: listed, Unserved: []admin.Unserved{}, Problems: []admin.Problem{}}
	causes := map[ingress.Ref][]string{}
	for _, problem := range p.problems {
		status.Problems = append(status.Problems, admin.Problem{
			Kind: string(problem.Object.Kind), Object: problem.Object.String(), Reason: string(problem.Reason), Message: problem.Message,
		})
		if problem.Reason != ingress.IgnoredAnnotation {
			causes[problem.Object] = append(causes[problem.Object], problem.Message)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.result.Classes)) {
		class := p.result.Classes[name]
		status.Ingresses += len(class.Ingresses)
		for _, ref := range class.Unserved {
			status.Unserved = append(status.Unserved, admin.Unserved{Ingress: ref.String(), Cause: strings.Join(causes[ref], ". ")})
		}
	}
	return status
}

func (p plan) ingressRouteStatus(r ingress.Route) admin.Route {
	status := p.routeStatus(r.Route)
	status.Source, status.Unserved = admin.FromIngress, r.Unavailable != ""
	if r.Ingress != (ingress.Ref{}) {
		status.Ingress = r.Ingress.String()
	}
	if status.Canary != nil {
		status.Canary.Ingress = r.CanaryIngress.String()
	}
	return status
}
