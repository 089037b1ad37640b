package nginx

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/objects"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// deployedConfig is the config file of the manifests.
const deployedConfig = "deploy/ingress/base/lbd.yaml"

func (r *Rig) awaitStatus(ingress, want string) {
	r.T.Helper()
	in, _, err := collection(shared.api, r.Namespace, objects.Ingress(ingress, nil))
	rig.Check(r.T, err)
	eventually.Succeeds(r.T, rig.Patience, func() error {
		o, err := in.Get(r.T.Context(), ingress, metav1.GetOptions{})
		rig.Check(r.T, err)
		if got, _ := json.Marshal(o.Object["status"]); string(got) != `{"loadBalancer":{"ingress":`+want+"}}" {
			return fmt.Errorf("the status is %s, want %s", got, want)
		}
		return nil
	})
}

// The two ways share their objects' names, so they take turns.
func TestTheManifestsRunAnIngressController(t *testing.T) {
	r := Start(t)
	r.node, r.class = r.takeNode(), "lbd"
	c := Case{Ingresses: []Ingress{
		{TLS: true},
		{Name: "snippet", Path: "/snippet", Annotations: Annotations{"configuration-snippet": "deny all;"}},
	}}
	stated := r.read(c)
	r.write(append(r.implied(c, stated), stated...)...)
	serves := func() {
		client := r.newClient("lbd", r.node)
		for _, from := range []string{ClientIP, ClientIP6} {
			client.Expect(Request{URL: "https://app.example.com/", From: from, Want: Want{
				Status: 200, Pods: "web", Certificate: "web-tls", Header: Header{"Strict-Transport-Security": "max-age=31536000; includeSubDomains"},
				Saw: Saw{Header: Header{"X-Forwarded-Port": "443", "X-Real-IP": from}},
			}})
		}
		client.Expect(Request{URL: "/a", Want: Want{Status: 308}})
		upload := Request{Method: "POST", URL: "https://app.example.com/", Body: strings.Repeat("x", 1<<20+1), Want: Want{Status: 413}}
		client.Expect(upload)
	}

	m := &kuberig.Manifests{T: t, Plane: shared.plane, Namespace: "lbd", Node: r.node.Host, NodeIP: r.node.ip}
	m.Apply("ingress/load-balancer")
	stop := m.NewPod("deployment/lbd").Start()
	serves()
	r.AwaitEvent("UnsupportedAnnotation", "configuration-snippet")
	for _, addresses := range []string{`[{"hostname":"lb.example.org"}]`, `[{"ip":"203.0.113.7"}]`} {
		m.Kubectl("patch", "service/lbd", "--subresource=status", "--type=merge", "-p", `{"status":{"loadBalancer":{"ingress":`+addresses+"}}}")
		r.awaitStatus("web", addresses)
	}
	stop()

	m.Kubectl("delete", "service/lbd", "--wait=false")
	m.Apply("ingress/host-network")
	stop = m.NewPod("daemonset/lbd").Start()
	serves()
	starting := objects.Endpoint("lbd-2", "203.0.113.9")
	starting.Conditions.Ready = new(false)
	nodes := objects.Slice("lbd", servicePorts, objects.Endpoint("lbd-1", r.node.ip), starting)
	nodes.Namespace = "lbd"
	r.write(nodes)
	r.awaitStatus("web", `[{"ip":"`+r.node.ip+`"}]`)
	stop()
}
