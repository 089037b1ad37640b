package service_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/kube/service"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

var web = model.Origin{Kind: model.KindService, Namespace: "shop", Name: "web"}

func decode[T any](t *testing.T, format string, args ...any) *T {
	t.Helper()
	o := new(T)
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, format, args...), o); err != nil {
		t.Fatal(err)
	}
	return o
}

// webService returns the trimmed LoadBalancer Service web, with port 80 unless more, which is YAML, says otherwise.
func webService(t *testing.T, more string) *corev1.Service {
	t.Helper()
	s := decode[corev1.Service](t, "{%s}", more)
	s.Namespace, s.Name = web.Namespace, web.Name
	if s.Spec.Type == "" {
		s.Spec.Type = corev1.ServiceTypeLoadBalancer
	}
	if s.Spec.Ports == nil {
		s.Spec.Ports = []corev1.ServicePort{{Port: 80, NodePort: 30080}}
	}
	return resource.TrimService(s)
}

func webSlice(t *testing.T, family model.Family, ports, endpoints string) *discoveryv1.EndpointSlice {
	t.Helper()
	const format = `{metadata: {namespace: shop, name: web-%s, labels: {kubernetes.io/service-name: web}}, addressType: %[1]s, ports: [%s], endpoints: [%s]}`
	return resource.TrimSlice(decode[discoveryv1.EndpointSlice](t, format, family, ports, endpoints))
}

func assigned(addresses ...string) *model.Addresses {
	var a model.Assignment
	for _, text := range addresses {
		a.Addresses = append(a.Addresses, netip.MustParseAddr(text))
	}
	return &model.Addresses{Assigned: map[model.Origin]model.Assignment{web: a}, VIP: l4.VIPRouted}
}

func translate(s *corev1.Service, addresses *model.Addresses) *resource.Translation {
	return new(service.Translator).Translate(resource.Set{Services: []*corev1.Service{s}}, model.LoadBalancers{}, addresses)
}

func expect(t *testing.T, what string, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("%s: got %v, want %s", what, got, want)
	}
}

// summary gives web's addresses, each with its mode and its ports' errors, and then its condition.
func summary(result *resource.Translation) string {
	status := result.Statuses.Services[web]
	var words []string
	for _, ingress := range status.LoadBalancer.Ingress {
		words = append(words, ingress.IP)
		if ingress.IPMode != nil {
			words = append(words, string(*ingress.IPMode))
		}
		for _, port := range ingress.Ports {
			if port.Error != nil {
				words = append(words, fmt.Sprint(port.Port, "=", *port.Error))
			}
		}
	}
	for _, c := range status.Conditions {
		words = append(words, string(c.Status)+"/"+c.Reason)
	}
	return strings.Join(words, " ")
}

func members(p *model.Pool) (all []string) {
	for _, e := range p.Discovered {
		all = append(all, fmt.Sprint(e.Address, "=", e.Listing))
	}
	return all
}

func TestEachPortIsAServiceWithItsOwnEndpoints(t *testing.T) {
	const ports = `{name: t, port: 5353}, {name: u, port: 5354, protocol: UDP}`
	result := new(service.Translator).Translate(resource.Set{
		Services: []*corev1.Service{webService(t, `spec: {sessionAffinity: ClientIP, ports: [{name: t, port: 53}, {name: u, port: 53, protocol: UDP}, {name: s, port: 54, protocol: SCTP}]}`)},
		EndpointSlices: []*discoveryv1.EndpointSlice{
			webSlice(t, model.IPv4, ports, `{addresses: [10.1.0.1], conditions: {ready: false, serving: true, terminating: true}}`),
			webSlice(t, model.IPv6, ports, `{addresses: ["fd01::1"]}`),
		},
	}, model.LoadBalancers{}, assigned("10.0.0.1", "fd00::1"))
	var got []string
	for i, s := range result.Model.Services {
		got = append(got, fmt.Sprintln(s.Name, s.Protocol, s.Listen, s.VIP, s.Balance, s.Pool == result.Model.Pools[i].Name, members(result.Model.Pools[i])))
	}
	expect(t, "the services", strings.Join(got, ""), `service/shop/web:53 tcp [10.0.0.1:53 [fd00::1]:53] routed source true [10.1.0.1:5353=serving [fd01::1]:5353=ready]
service/shop/web:53/udp udp [10.0.0.1:53 [fd00::1]:53] routed source true [10.1.0.1:5354=serving [fd01::1]:5354=ready]
`)
	expect(t, "the status", summary(result), "10.0.0.1 Proxy 54=lbd/UnsupportedProtocol fd00::1 Proxy 54=lbd/UnsupportedProtocol False/UnsupportedProtocol")
	expect(t, "the problems", len(result.Model.Problems), "1")
	expect(t, "whether stateDir keeps the Service", result.Referenced[web], "true")
}

func TestOnlyLoadBalancersOfTheClassAreServed(t *testing.T) {
	for _, c := range []struct {
		class, service string
		served         int
	}{
		{"", ``, 1},
		{"", `spec: {loadBalancerClass: lbd}`, 0},
		{"lbd", ``, 0},
		{"lbd", `spec: {loadBalancerClass: lbd}`, 1},
		{"", `spec: {type: NodePort}`, 0},
	} {
		objects := resource.Set{Services: []*corev1.Service{webService(t, c.service)}}
		result := new(service.Translator).Translate(objects, model.LoadBalancers{Class: c.class}, assigned("10.0.0.1"))
		expect(t, fmt.Sprint(c), []int{len(result.Requests), len(result.Model.Services), len(result.Statuses.Services)}, fmt.Sprint([]int{c.served, c.served, c.served}))
	}
}

func TestTheRequestForAddresses(t *testing.T) {
	const former = `, status: {loadBalancer: {ingress: [{ip: 10.0.0.7}, {hostname: a.example.com}]}}`
	cases := map[string]string{
		`spec: {ipFamilies: [IPv6]}`:                                                           "[] [IPv6] true []",
		`spec: {ipFamilies: [IPv6, IPv4], ipFamilyPolicy: PreferDualStack}`:                    "[] [IPv6 IPv4] false []",
		`spec: {ipFamilies: [IPv4, IPv6], ipFamilyPolicy: RequireDualStack}` + former:          "[] [IPv4 IPv6] true [10.0.0.7]",
		`spec: {loadBalancerIP: 10.0.0.5}`:                                                     "[10.0.0.5] [IPv4] true []",
		`spec: {loadBalancerIP: 0.0.0.0}`:                                                      "[] [IPv4] true []",
		`spec: {loadBalancerIP: 10.0.0.5}, metadata: {annotations: {lbd/addresses: 10.0.0.6}}`: "[10.0.0.6] [IPv4] true []",
		`spec: {loadBalancerIP: 10.0.0.256}`:                                                   "False/InvalidAddress",
		`metadata: {annotations: {lbd/addresses: "10.0.0.5,10.0.0.6"}}`:                        "False/InvalidAddress",
		`spec: {loadBalancerIP: 10.0.0.256}` + former:                                          "[] [IPv4] true [10.0.0.7]",
	}
	for _, name := range []string{"metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs", "lbipam.cilium.io/ips", "io.cilium/lb-ipam-ips", "kube-vip.io/loadbalancerIPs"} {
		cases[`metadata: {annotations: {`+name+`: "10.0.0.5, fd00::5"}}`] = "[10.0.0.5 fd00::5] [IPv4] true []"
	}
	for text, want := range cases {
		result := translate(webService(t, text), nil)
		got := summary(result)
		for _, r := range result.Requests {
			got = strings.TrimSpace(fmt.Sprintln(r.Addresses, r.Families, r.EveryFamily, r.Former))
		}
		expect(t, text, got, want)
	}
}

func TestTheStatusFollowsTheAssignment(t *testing.T) {
	s := webService(t, ``)
	expect(t, "before an answer", summary(translate(s, assigned())), "False/Pending")
	expect(t, "with an address", summary(translate(s, assigned("10.0.0.1"))), "10.0.0.1 Proxy True/Programmed")
	spent := translate(s, &model.Addresses{Assigned: map[model.Origin]model.Assignment{web: {Failure: model.AddressesSpent, Cause: "none is free", Fix: "add some"}}})
	expect(t, "with a spent range", summary(spent), "False/AddressesSpent")
	expect(t, "its problem", spent.Model.Problems[0].Message(), "none is free; add some")
	expect(t, "its services", len(spent.Model.Services), "0")
}

func TestSourceRangesFailClosed(t *testing.T) {
	const annotation = `metadata: {annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: %q}}`
	for text, want := range map[string]string{
		``:                           "[] true Programmed",
		fmt.Sprintf(annotation, " "): "[] true Programmed",
		fmt.Sprintf(annotation, "10.1.2.3/8, fd00::/8"):                                        "[10.0.0.0/8 fd00::/8] true Programmed",
		fmt.Sprintf(annotation, "0.0.0.0/0") + `, spec: {loadBalancerSourceRanges: [" ::/0"]}`: "[::/0] true Programmed",
		`spec: {loadBalancerSourceRanges: [010.0.0.0/8, 192.0.2.0/24]}`:                        "[192.0.2.0/24] true InvalidSourceRange",
		fmt.Sprintf(annotation, ","):                                                           "[0.0.0.0/32] false InvalidSourceRange",
	} {
		result := translate(webService(t, text), assigned("10.0.0.1"))
		s := result.Model.Services[0]
		expect(t, text, fmt.Sprint(s.Allow, s.Pool != "")+" "+result.Statuses.Services[web].Conditions[0].Reason, want)
	}
}

func TestAServiceStaysWithinTheLimits(t *testing.T) {
	s := webService(t, ``)
	s.Spec.LoadBalancerSourceRanges = slices.Repeat([]string{"10.0.0.0/8"}, 1025)
	for port := range int32(300) {
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Port: 1000 + port})
	}
	m := translate(s, assigned("10.0.0.1")).Model
	expect(t, "the services, ranges and problems", []int{len(m.Services), len(m.Services[0].Allow), len(m.Problems)}, "[256 1024 2]")
}

func TestNodePorts(t *testing.T) {
	var objects resource.Set
	for i, n := range []struct{ metadata, spec, ready string }{
		{"", "", "True"},
		{"", "", "True"},
		{"", "", "True"},
		{"", "", "Unknown"},
		{"", "taints: [{key: ToBeDeletedByClusterAutoscaler}]", "True"},
		{`labels: {node.kubernetes.io/exclude-from-external-load-balancers: ""}`, "", "True"},
	} {
		objects.Nodes = append(objects.Nodes, resource.TrimNode(decode[corev1.Node](t, `{metadata: {name: n%[1]d, %s}, spec: {%s}, status: {
			conditions: [{type: Ready, status: %q}], addresses: [{type: InternalIP, address: 127.0.0.1}, {type: ExternalIP, address: 192.0.2.%[1]d},
			{type: InternalIP, address: 10.2.0.%[1]d}, {type: InternalIP, address: "fd02::%[1]d"}]}}`, i+1, n.metadata, n.spec, n.ready)))
	}
	const terminating = `conditions: {ready: false, serving: true, terminating: true}`
	objects.EndpointSlices = []*discoveryv1.EndpointSlice{webSlice(t, model.IPv4, `{port: 8080}`, `
		{addresses: [10.1.0.1], nodeName: n1, `+terminating+`}, {addresses: [10.1.0.2], nodeName: n1}, {addresses: [10.1.0.3], nodeName: n2, `+terminating+`},
		{addresses: [10.1.0.4], nodeName: n4}, {addresses: [10.1.0.6], nodeName: n6}`)}
	for text, want := range map[string]string{
		``: "[10.2.0.1:30080=ready 10.2.0.2:30080=ready 10.2.0.3:30080=ready 10.2.0.4:30080=unready 10.2.0.5:30080=serving] 10.0.0.1 Proxy True/Programmed",
		`spec: {externalTrafficPolicy: Local, ipFamilies: [IPv4, IPv6]}`: "[10.2.0.1:30080=ready 10.2.0.2:30080=serving 10.2.0.4:30080=unready] 10.0.0.1 Proxy True/Programmed False/ClientAddressLost",
		`spec: {ports: [{port: 80}]}`:                                    "[] 10.0.0.1 Proxy 80=lbd/NoNodePort False/NoNodePort",
	} {
		objects.Services = []*corev1.Service{webService(t, text)}
		result := new(service.Translator).Translate(objects, model.LoadBalancers{NodePorts: true}, assigned("10.0.0.1"))
		expect(t, text, fmt.Sprint(members(result.Model.Pools[0]))+" "+summary(result), want)
	}
}

func TestWhatHasNotChangedKeepsItsPointer(t *testing.T) {
	var translator service.Translator
	translate := func(secondPort int) *resource.Translation {
		return translator.Translate(resource.Set{
			Services:       []*corev1.Service{webService(t, `spec: {ports: [{name: a, port: 80}, {name: b, port: 81}]}`)},
			EndpointSlices: []*discoveryv1.EndpointSlice{webSlice(t, model.IPv4, fmt.Sprintf(`{name: a, port: 80}, {name: b, port: %d}`, secondPort), `{addresses: [10.1.0.1]}`)},
		}, model.LoadBalancers{}, assigned("10.0.0.1"))
	}
	first, same, changed := translate(81), translate(81), translate(82)
	expect(t, "which of the model, the status and the two pools are the same", []bool{
		first.Model == same.Model, first.Statuses.Services[web] == changed.Statuses.Services[web],
		first.Model.Pools[0] == changed.Model.Pools[0], first.Model.Pools[1] == changed.Model.Pools[1],
	}, "[true true true false]")
}

func TestASharingKeyHoldsOnlyInItsNamespace(t *testing.T) {
	for annotations, want := range map[string]string{"": "", "lbd/sharing-key: dns": "shop/dns", "metallb.io/allow-shared-ip: dns": "shop/dns"} {
		expect(t, annotations, translate(webService(t, "metadata: {annotations: {"+annotations+"}}"), nil).Requests[0].SharingKey, want)
	}
}

func TestAServiceLearnsWhetherItsPodsGetTheClientsAddress(t *testing.T) {
	const tcp, udp, lost = "{name: t, port: 53}", "{name: u, port: 53, protocol: UDP}", " False/ClientAddressLost"
	var translator service.Translator
	for _, c := range []struct{ policy, annotation, ports, wantPorts, wantConditions, wantWords string }{
		{"Cluster", "", tcp, "[plain]", "True/Programmed", ""},
		{"Cluster", "v1", tcp + "," + udp, "[v1 plain]", "True/Programmed", ""},
		{"Local", "", tcp, "[plain]", "True/Programmed" + lost, "lbd/proxy-protocol to v2"},
		{"Local", "", udp, "[plain]", "True/Programmed" + lost, "UDP ports"},
		{"Local", " V2", tcp, "[v2]", "True/Programmed", ""},
		{"Local", "v2", tcp + "," + udp, "[v2 plain]", "True/Programmed" + lost, "UDP ports"},
		{"Local", "none", tcp + "," + udp, "[plain plain]", "True/Programmed", ""},
		{"Cluster", "true", tcp + "," + udp, "[refused plain]", "False/InvalidProxyProtocol", "v1, v2 or none"},
	} {
		text := fmt.Sprintf(`metadata: {annotations: {lbd/proxy-protocol: %q}}, spec: {externalTrafficPolicy: %s, ports: [%s]}`, c.annotation, c.policy, c.ports)
		result := translator.Translate(resource.Set{Services: []*corev1.Service{webService(t, text)}}, model.LoadBalancers{}, assigned("10.0.0.1"))
		var ports []string
		for _, s := range result.Model.Services {
			switch {
			case s.Pool == "":
				ports = append(ports, "refused")
			case s.SendsProxyHeader:
				ports = append(ports, string(result.Model.Pools[0].ProxyProtocol))
			default:
				ports = append(ports, "plain")
			}
		}
		expect(t, text, ports, c.wantPorts)
		expect(t, text, summary(result), "10.0.0.1 Proxy "+c.wantConditions)
		if problems := result.Model.Problems; (len(problems) == 0) != (c.wantWords == "") || !strings.Contains(fmt.Sprint(problems), c.wantWords) {
			t.Errorf("%s: the problems are %v", text, problems)
		}
	}
}
