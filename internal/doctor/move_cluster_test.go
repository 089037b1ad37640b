package doctor

import (
	"net/netip"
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

func TestAMoveNamesNewAddressesAndPassesOverWhatCannotBeRead(t *testing.T) {
	cfg := &config.Config{Kubernetes: &config.Kubernetes{
		Addresses: []model.AddressRange{model.RangeOf(netip.MustParsePrefix("10.0.0.0/29"))},
		Gateways:  &model.Gateways{ControllerName: "example.com/lbd"}, LoadBalancers: &model.LoadBalancers{},
	}}
	for want, forbidden := range map[string][]kube.UnreadKind{
		"Objects not served: 1. Objects that differ: 2.":                  nil,
		"Objects not served: 0. Objects that differ: 2. 1 check skipped.": {{Kind: model.KindSecret}},
	} {
		objects := &kube.Snapshot{Forbidden: forbidden}
		if err := yaml.Unmarshal([]byte(objectsToMove), &objects.Set); err != nil {
			t.Fatal(err)
		}
		r := &MoveReport{unserved: map[model.Origin]bool{}, differing: map[model.Origin]bool{}}
		r.addClusterServices(cfg, objects)
		var text strings.Builder
		r.Print(&text, false)
		if !strings.HasSuffix(r.Summary(), want) || !strings.Contains(text.String(), "Service shop/moves: it has 10.9.0.1, and would get 10.0.0.") ||
			!strings.Contains(text.String(), "Service shop/local: externalTrafficPolicy is Local") {
			t.Errorf("want %q, but the report is:\n%s%s", want, &text, r.Summary())
		}
	}
}
