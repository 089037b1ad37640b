package daemon

import (
	"maps"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/ingress"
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
		served := make(map[ingress.Ref]bool, len(class.Ingresses))
		for i := range class.Routes {
			if r := &class.Routes[i]; r.Pool != ingress.UnservedPool {
				served[r.Ingress], served[r.CanaryIngress] = true, true
			}
		}
		status.Ingresses += len(class.Ingresses)
		for _, ref := range class.Ingresses {
			// One that only brings a certificate has no route, and no problem either.
			if !served[ref] && len(causes[ref]) > 0 {
				status.Unserved = append(status.Unserved, admin.Unserved{Ingress: ref.String(), Cause: strings.Join(causes[ref], ". ")})
			}
		}
	}
	return status
}

func (p plan) ingressRouteStatus(r ingress.Route) admin.Route {
	status := p.routeStatus(r.Route)
	status.Source, status.Ingress, status.Unserved = admin.FromIngress, r.Ingress.String(), r.Pool == ingress.UnservedPool
	if status.Canary != nil {
		status.Canary.Ingress = r.CanaryIngress.String()
	}
	return status
}
