package doctor

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/model"
)

const objectsToMove = `
services:
  - metadata: {namespace: shop, name: stays}
    spec: {type: LoadBalancer, ipFamilies: [IPv4], ports: [{port: 80}]}
    status: {loadBalancer: {ingress: [{ip: 10.0.0.1}]}}
  - metadata: {namespace: shop, name: moves}
    spec: {type: LoadBalancer, ipFamilies: [IPv4], ports: [{port: 80}]}
    status: {loadBalancer: {ingress: [{ip: 10.9.0.1}]}}
  - metadata: {namespace: shop, name: local}
    spec: {type: LoadBalancer, externalTrafficPolicy: Local, ipFamilies: [IPv4], ports: [{port: 80}]}
gatewayClasses:
  - {metadata: {name: lbd}, spec: {controllerName: example.com/lbd}}
gateways:
  - metadata: {namespace: shop, name: main}
    spec: {gatewayClassName: lbd, listeners: [{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: tls}]}}]}
`

func moveReportOf(t *testing.T, manifest string, forbidden []kube.UnreadKind) *MoveReport {
	t.Helper()
	cfg := &config.Config{Kubernetes: &config.Kubernetes{
		Addresses: []model.AddressRange{model.RangeOf(netip.MustParsePrefix("10.0.0.0/29"))},
		Gateways:  &model.Gateways{ControllerName: "example.com/lbd"}, LoadBalancers: &model.LoadBalancers{},
	}}
	objects := &kube.Snapshot{Forbidden: forbidden}
	if err := yaml.Unmarshal([]byte(manifest), &objects.Set); err != nil {
		t.Fatal(err)
	}
	r := &MoveReport{unserved: map[model.Origin]bool{}, differing: map[model.Origin]bool{}}
	r.addClusterServices(cfg, objects)
	return r
}

func TestAMoveNamesNewAddressesAndPassesOverWhatCannotBeRead(t *testing.T) {
	for want, forbidden := range map[string][]kube.UnreadKind{
		"Objects not served: 1. Objects that differ: 2.":                  nil,
		"Objects not served: 0. Objects that differ: 2. 1 check skipped.": {{Kind: model.KindSecret}},
	} {
		r := moveReportOf(t, objectsToMove, forbidden)
		var text strings.Builder
		r.Print(&text, false)
		if !strings.HasSuffix(r.Summary(), want) || !strings.Contains(text.String(), "Service shop/moves: it has 10.9.0.1, and would get 10.0.0.") ||
			!strings.Contains(text.String(), "Service shop/local: externalTrafficPolicy is Local") {
			t.Errorf("want %q, but the report is:\n%s%s", want, &text, r.Summary())
		}
	}
}

const objectsWithReferences = `
services:
  - {metadata: {namespace: shop, name: web}, spec: {ports: [{port: 443, protocol: TCP}]}}
gatewayClasses:
  - {metadata: {name: lbd}, spec: {controllerName: example.com/lbd}}
gateways:
  - metadata: {namespace: shop, name: plain}
    spec: {gatewayClassName: lbd, listeners: [{name: http, protocol: HTTP, port: 80}]}
  - metadata: {namespace: shop, name: ungranted}
    spec: {gatewayClassName: lbd, listeners: [{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{namespace: other, name: tls}]}}]}
httpRoutes:
  - metadata: {namespace: shop, name: web}
    spec: {parentRefs: [{name: plain}], rules: [{backendRefs: [{name: web, port: 443}]}]}
backendTLSPolicies:
  - metadata: {namespace: shop, name: web}
    spec: {targetRefs: [{kind: Service, name: web}], validation: {hostname: web, caCertificateRefs: [{kind: ConfigMap, name: ca}]}}
`

func TestAMovePassesOverOnlyWhatFollowsFromAForbiddenKind(t *testing.T) {
	for kind, want := range map[model.Kind][]string{
		model.KindSecret:         {"BackendTLSPolicy", "Gateway", "HTTPRoute"},
		model.KindConfigMap:      {"Gateway"},
		model.KindReferenceGrant: {"BackendTLSPolicy", "HTTPRoute"},
	} {
		r := moveReportOf(t, objectsWithReferences, []kube.UnreadKind{{Kind: kind}})
		var unserved []string
		for object := range r.unserved {
			unserved = append(unserved, string(object.Kind))
		}
		if slices.Sort(unserved); !slices.Equal(unserved, want) {
			t.Errorf("without the right to list %ss, the unserved kinds are %v, want %v", kind, unserved, want)
		}
	}
}
