package endpoint

import (
	"fmt"
	"strings"
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/lbd/lbd/internal/model"
)

func TestResolve(t *testing.T) {
	const (
		web = "ports: [{name: web, port: 80}], "
		two = "ports: [{name: web, port: 80}, {name: admin, port: 81}], endpoints: [{addresses: [10.0.0.1]}]"
	)
	for name, tc := range map[string]struct {
		port   string
		slices []string
		want   string
	}{
		"none":      {"web", nil, ""},
		"emptied":   {"web", []string{"ports: null, endpoints: null"}, ""},
		"by name":   {"admin", []string{two}, "10.0.0.1:81 10.0.0.1:81 ready tcp"},
		"by number": {"80", []string{two}, "10.0.0.1:80 10.0.0.1:80 ready tcp"},
		"ambiguous": {"", []string{two}, "the Service n/s has several ports (admin 81, web 80); name one in endpoints.port"},
		"no such":   {"443", []string{two}, "the EndpointSlices of n/s have no port 443; name one of theirs (admin 81, web 80) in endpoints.port"},
		"a name with two numbers": {"", []string{
			web + "endpoints: [{addresses: [10.0.0.1], hostname: old}]",
			"ports: [{name: web, port: 8080}], endpoints: [{addresses: [10.0.0.2], hostname: new}]",
		}, "old 10.0.0.1:80 ready tcp, new 10.0.0.2:8080 ready tcp"},
		"both protocols": {"53", []string{
			"ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}], endpoints: [{addresses: [10.0.0.1], hostname: a}]",
		}, "a 10.0.0.1:53 ready tcp udp"},
		"both families": {"", []string{
			web + "endpoints: [{addresses: ['fd00::1'], targetRef: {name: pod}}]",
			web + "endpoints: [{addresses: [10.0.0.1, 10.0.0.2], hostname: h, targetRef: {name: pod}}]",
			web + "addressType: FQDN, endpoints: [{addresses: [10.0.0.3]}]",
		}, "pod 10.0.0.1:80 ready tcp, pod [fd00::1]:80 ready tcp"},
		"conditions": {"", []string{web + `endpoints: [
 {hostname: a, addresses: [10.0.0.1], conditions: {ready: false}},
 {hostname: b, addresses: [10.0.0.2], conditions: {ready: false, serving: true, terminating: true}},
 {hostname: c, addresses: [10.0.0.3], conditions: {ready: false, serving: false, terminating: true}}]`,
		}, "a 10.0.0.1:80 unready tcp, b 10.0.0.2:80 serving tcp, c 10.0.0.3:80 terminating tcp"},
		"an address passes to another pod": {"", []string{
			web + "endpoints: [{hostname: old, addresses: [10.0.0.1], conditions: {ready: false, terminating: true}}]",
			web + "endpoints: [{hostname: new, addresses: [10.0.0.1]}]",
		}, "new 10.0.0.1:80 ready tcp"},
		"oddities": {"", []string{
			"ports: [{name: web}], endpoints: [{addresses: [10.0.0.1]}]",
			web + "endpoints: [{addresses: []}, {addresses: [nonsense]}, {addresses: ['::ffff:10.0.0.2'], targetRef: {name: a/b}}]",
		}, "10.0.0.2:80 10.0.0.2:80 ready tcp"},
	} {
		t.Run(name, func(t *testing.T) {
			var found []*discoveryv1.EndpointSlice
			for _, text := range tc.slices {
				found = append(found, &discoveryv1.EndpointSlice{})
				if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), found[len(found)-1]); err != nil {
					t.Fatal(err)
				}
			}
			if got := spell(Resolve(found, model.Endpoints{Namespace: "n", Service: "s", Port: tc.port})); got != tc.want {
				t.Errorf("got  %s\nwant %s", got, tc.want)
			}
		})
	}
}

func spell(endpoints []model.Endpoint, err error) string {
	if err != nil {
		return err.Error()
	}
	var all []string
	for _, e := range endpoints {
		words := fmt.Sprintf("%s %v %s", e.Name, e.Address, e.Listing)
		if e.TCP {
			words += " tcp"
		}
		if e.UDP {
			words += " udp"
		}
		all = append(all, words)
	}
	return strings.Join(all, ", ")
}
