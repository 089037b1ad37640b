package doctor

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/cluster"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/model"
)

// addClusterServices adds what lbd would make of Gateway API's objects and of the LoadBalancer Services.
func (r *MoveReport) addClusterServices(cfg *config.Config, objects *kube.Snapshot) {
	preview := cluster.NewPreview(cfg, objects.Set)
	if settings := cfg.Kubernetes.Gateways; settings != nil {
		statuses := preview.Gateways.Statuses
		r.checked = append(r.checked, fmt.Sprintf("Gateways checked: %d. Routes checked: %d.", len(statuses.Gateways), len(statuses.Routes)))
		r.sections = append(r.sections,
			section{"gateway api", explainGatewayAPI(objects, *settings)},
			section{"gateways", r.explainFaults(preview.Gateways.Model.Problems, objects.Forbidden)})
	}
	if cfg.Kubernetes.LoadBalancers != nil {
		r.checked = append(r.checked, fmt.Sprintf("Services checked: %d.", len(preview.Services.Statuses.Services)))
		r.sections = append(r.sections, section{"services", r.explainFaults(preview.Services.Model.Problems, objects.Forbidden)})
	}
	r.sections = append(r.sections, section{"addresses", r.explainNewAddresses(preview)})
}

// servedDespite holds the reasons of the problems that cost an object no traffic.
var servedDespite = []model.Reason{model.ClientAddressLost, model.Reason(gatewayv1.GatewayClassReasonUnsupportedVersion)}

// explainFaults gives a finding for each problem. It passes over an object if one of its problems lies in a kind that the
// user may not list, since the others may follow from that.
func (r *MoveReport) explainFaults(problems []model.Problem, forbidden []kube.UnreadKind) (found []finding) {
	unknown := map[model.Origin]bool{}
	for _, p := range problems {
		if followsFrom(p, forbidden) {
			unknown[p.Object] = true
		}
	}
	for _, p := range problems {
		var f finding
		switch {
		case unknown[p.Object]:
			f = unchecked("it depends on objects that this user may not list")
		case slices.Contains(servedDespite, p.Reason):
			f, r.differing[p.Object] = warning("%s", p.Cause).fixedBy(sentence(p.Fix)), true
		default:
			f, r.unserved[p.Object] = problem("%s", p.Cause).fixedBy(sentence(p.Fix)), true
		}
		found = append(found, f.about(subjectOf(p.Object)))
	}
	maps.DeleteFunc(r.differing, func(object model.Origin, _ bool) bool { return r.unserved[object] })
	return merged(found)
}

// explainNewAddresses names the objects that would lose an address which is now in their status.
func (r *MoveReport) explainNewAddresses(preview *cluster.Preview) (found []finding) {
	for _, request := range slices.Concat(preview.Gateways.Requests, preview.Services.Requests) {
		assigned := preview.Assigned[request.Object].Addresses
		lost := slices.DeleteFunc(slices.Clone(request.Former), func(a netip.Addr) bool { return slices.Contains(assigned, a) })
		if len(lost) > 0 && len(assigned) > 0 {
			if !r.unserved[request.Object] {
				r.differing[request.Object] = true
			}
			found = append(found, warning("it has %s, and would get %s", listAddrs(request.Former), listAddrs(assigned)).about(subjectOf(request.Object)).
				fixedBy("To keep an address, put it in kubernetes.addresses, and let no other object have it."))
		}
	}
	return found
}
