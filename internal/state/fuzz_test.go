package state

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/kube/gateway"
	"github.com/lbd/lbd/internal/kube/ingress"
	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/kube/service"
	"github.com/lbd/lbd/internal/model"
)

const (
	webMetadata = `"metadata":{"namespace":"shop","name":"web"}`
	webBackend  = `"services":[{` + webMetadata + `,"spec":{"ports":[{"port":80,"protocol":"TCP"}]}}],` + webSlice
	webSlice    = `"endpointSlices":[{"metadata":{"namespace":"shop","name":"web-1","labels":{"kubernetes.io/service-name":"web"}},"addressType":"IPv4",
		"ports":[{"name":"","port":80,"protocol":"TCP"}],"endpoints":[{"addresses":["10.0.0.1"],"nodeName":"a","conditions":{"ready":true}}]}]`
	webGateway = `"gatewayClasses":[{"metadata":{"name":"lbd"},"spec":{"controllerName":"lbd"}}],"gateways":[{` + webMetadata + `,"spec":{"gatewayClassName":"lbd",
		"addresses":[{"value":"192.0.2.1"}],"listeners":[{"name":"a","port":80,"protocol":"HTTP","hostname":"*.test"},{"name":"b","port":81,"protocol":"TCP"}]}}]`
	toWeb = `"spec":{"parentRefs":[{"name":"web"}],"rules":[{"backendRefs":[{"name":"web","port":80}]}]}`
)

var storedSeeds = []string{
	webBackend + `,"ingresses":[{` + webMetadata + `,"spec":{"ingressClassName":"lbd","tls":[{"secretName":"web"}],
		"rules":[{"host":"a.test","http":{"paths":[{"path":"/","backend":{"service":{"name":"web","port":{"number":80}}}}]}}]}}],
		"secrets":[{` + webMetadata + `,"data":{"tls.crt":"YQ==","tls.key":"YQ=="}}]`,
	webBackend + `,` + webGateway + `,"httpRoutes":[{` + webMetadata + `,` + toWeb + `}],"tcpRoutes":[{` + webMetadata + `,` + toWeb + `}]`,
	webSlice + `,"services":[{"metadata":{"namespace":"shop","name":"web","annotations":{"metallb.io/loadBalancerIPs":"192.0.2.1, fd00::1",
		"service.beta.kubernetes.io/load-balancer-source-ranges":"10.0.0.0/8, ::/0"}},"spec":{"type":"LoadBalancer","ipFamilies":["IPv4"],
		"externalTrafficPolicy":"Local","ports":[{"port":80,"protocol":"TCP","nodePort":30080}]},"status":{"loadBalancer":{"ingress":[{"ip":"192.0.2.1"}]}}}]`,
	`"ingresses":[null]`,
}

// translateAll runs each translator, with an address for the Gateway and the Service named web.
func translateAll(objects resource.Set) Translations {
	addresses := &model.Addresses{Assigned: map[model.Origin]model.Assignment{}}
	for _, kind := range []model.Kind{model.KindGateway, model.KindService} {
		addresses.Assigned[model.Origin{Kind: kind, Namespace: "shop", Name: "web"}] = model.Assignment{Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}
	}
	return Translations{
		Ingresses: new(ingress.Translator).Translate(objects, ingress.Classes{"lbd": {Clients: ingress.DualStack}}),
		Gateways:  new(gateway.Translator).Translate(objects, model.Gateways{ControllerName: "lbd"}, addresses),
		Services:  new(service.Translator).Translate(objects, model.LoadBalancers{}, addresses),
	}
}

func hasNameTwice(l list) bool {
	seen := map[resource.Key]bool{}
	for o := range l.objects {
		if seen[resource.KeyOf(o)] {
			return true
		}
		seen[resource.KeyOf(o)] = true
	}
	return false
}

// FuzzObjects checks that any ingresses.json is either refused or can be translated, and that the next start without the
// API has the same models as this one.
func FuzzObjects(f *testing.F) {
	for _, seed := range storedSeeds {
		f.Add(fmt.Appendf(nil, `{"version":1,%s}`, strings.Join(strings.Fields(seed), "")))
	}
	dir := f.TempDir()
	load := func(t *testing.T, text []byte) (resource.Set, error) {
		store := NewObjects(dir, discard)
		if err := os.WriteFile(store.file.Path, text, 0o600); err != nil {
			t.Fatal(err)
		}
		objects, _, err := store.Load()
		return objects, err
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		objects, err := load(t, text)
		if err != nil || slices.ContainsFunc(lists(objects), hasNameTwice) {
			return
		}
		first := translated{objects: objects, Translations: translateAll(objects)}
		var saved bytes.Buffer
		if err := (objectsContent{Version: objectsVersion, Set: first.needed()}).encode(&saved); err != nil {
			t.Fatal(err)
		}
		if objects, err = load(t, saved.Bytes()); err != nil {
			t.Fatalf("%v: %s", err, &saved)
		}
		for i, m := range translateAll(objects).models() {
			if before := first.models()[i]; !reflect.DeepEqual(m, before) {
				t.Errorf("the model %+v\nhas become %+v\nafter it was saved as %s", before, m, &saved)
			}
		}
	})
}
