package kube

import (
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/kube/publish"
	"github.com/lbd/lbd/internal/kube/resource"
)

// withoutGateways is what is lost without any one of the kinds that every Gateway needs.
const withoutGateways = "Gateways and their routes are not followed"

// watchGateways adds the watches and the writers that only Gateway API needs, and a writer for the policies that policyWatch reads.
func (c *Client) watchGateways(controller publish.Controller, policyWatch *informer) {
	// No Gateway is translated without the vital kinds. Without the BackendTLSPolicies, for example, lbd would send
	// plain text to backends that are meant to get TLS.
	var vital, optional []*informer
	need := func(k *kind) *informer {
		vital = append(vital, &informer{kind: k, without: withoutGateways})
		return vital[len(vital)-1]
	}
	want := func(k *kind, without string) *informer {
		optional = append(optional, &informer{kind: k, without: without})
		return optional[len(optional)-1]
	}
	follow := func(k *kind) *informer { return want(k, string(k.name)+"s are not followed") }
	o, grantWatch := &c.inputs.objects, want(referenceGrants, "no reference to another namespace is allowed")

	loaders := []func() bool{
		watchAll(c, &o.GatewayClasses, resource.TrimGatewayClass, writeStatus(c, need(gatewayClasses), controller.GatewayClasses())),
		watchAll(c, &o.Gateways, resource.TrimGateway, writeStatus(c, need(gateways), controller.Gateways())),
		watchAll(c, &o.ListenerSets, resource.TrimListenerSet, writeStatus(c, follow(listenerSets), controller.ListenerSets())),
		watchAll(c, &o.HTTPRoutes, resource.TrimHTTPRoute, writeStatus(c, follow(httpRoutes), controller.HTTPRoutes())),
		watchAll(c, &o.GRPCRoutes, resource.TrimGRPCRoute, writeStatus(c, follow(grpcRoutes), controller.GRPCRoutes())),
		watchAll(c, &o.TLSRoutes, resource.TrimTLSRoute, writeStatus(c, follow(tlsRoutes), controller.TLSRoutes())),
		watchAll(c, &o.TCPRoutes, resource.TrimTCPRoute, writeStatus(c, follow(tcpRoutes), controller.TCPRoutes())),
		watchAll(c, &o.UDPRoutes, resource.TrimUDPRoute, writeStatus(c, follow(udpRoutes), controller.UDPRoutes())),
		watchAll(c, &o.BackendTLSPolicies, resource.TrimBackendTLSPolicy, writeStatus(c, need(backendTLSPolicies), controller.BackendTLSPolicies())),
		watchAll(c, &o.ReferenceGrants, resource.TrimReferenceGrant, grantWatch),
		watchAll(c, &o.CRDs, resource.TrimCRD, want(crds, "GatewayClasses get no SupportedVersion condition")),
		watchAll(c, &o.Namespaces, resource.TrimNamespace, need(namespaces)),
	}
	writeStatus(c, policyWatch, controller.TrafficPolicies())

	// An optional kind is passed over only if RBAC denies it. Any other failure may end soon, and until then a translation
	// would answer 404 for that kind's routes.
	state := func() (incomplete, grantsDenied bool) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return slices.ContainsFunc(vital, func(i *informer) bool { return i.refused }) ||
			slices.ContainsFunc(optional, func(i *informer) bool { return i.refused && !i.isDenied() }), grantWatch.isDenied()
	}
	c.inputs.add(func() bool {
		// A kind may be refused, or listed again, while the objects are loaded. So the state is read on both sides.
		wasIncomplete, _ := state()
		if slices.ContainsFunc(loaders, func(load func() bool) bool { return !load() }) {
			return false
		}
		incomplete, grantsDenied := state()
		if grantsDenied {
			o.ReferenceGrants = []*gatewayv1.ReferenceGrant{} // A grant that lbd saw earlier may have been revoked.
		}
		if wasIncomplete || incomplete {
			o.Gateways = nil
		}
		return true
	})
}

// writeStatus adds a writer for the status of the objects that an informer reads, and returns the informer.
func writeStatus[O object, S any](c *Client, i *informer, rules publish.Rules[O, S]) *informer {
	w := newStatusWriter(i.kind, "the status of "+i.kind.plural, rules)
	w.interval = statusInterval
	i.sinks = append(i.sinks, w.store)
	c.writers, c.statusReaders = append(c.writers, w), append(c.statusReaders, w.report)
	c.rights = addRights(c.rights, Right{Subresource: "status", Without: i.kind.plural + " get no status from lbd"}, i.kind, "patch")
	return i
}
