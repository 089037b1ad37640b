package daemon

import (
	"maps"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/model"
)

// status is nil while no service takes Ingresses.
func (p ingressPlan) status(listed bool) *admin.Ingress {
	if p.result == nil || len(p.result.RouteTables) == 0 {
		return nil
	}
	status := &admin.Ingress{Listed: listed, Unserved: []admin.Unserved{}, Problems: []admin.Problem{}}
	causes := map[model.Origin][]string{}
	for _, problem := range p.problems {
		status.Problems = append(status.Problems, admin.Problem{
			Kind: string(problem.Object.Kind), Object: problem.Object.String(), Reason: string(problem.Reason), Message: problem.Message,
		})
		if problem.Reason != model.IgnoredAnnotation {
			causes[problem.Object] = append(causes[problem.Object], problem.Message)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.result.RouteTables)) {
		class := p.result.RouteTables[name]
		status.Ingresses += len(class.Objects)
		for _, ref := range class.Unserved {
			status.Unserved = append(status.Unserved, admin.Unserved{Ingress: ref.String(), Cause: strings.Join(causes[ref], ". ")})
		}
	}
	return status
}

func (p plan) ingressRouteStatus(r model.Route) admin.Route {
	status := p.routeStatus(r.Route)
	status.Source, status.Unserved = admin.FromIngress, r.Answers()
	if r.Origin != (model.Origin{}) {
		status.Ingress = r.Origin.String()
	}
	if status.Canary != nil {
		status.Canary.Ingress = r.CanaryOrigin.String()
	}
	return status
}
