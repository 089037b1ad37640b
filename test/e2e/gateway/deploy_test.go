package gateway

import (
	"bufio"
	"net"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/test/internal/kubelab"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

func TestTheManifestsServeGatewaysAndServices(t *testing.T) {
	rig.Parallel(t)
	g := Own(t, kubelab.Options{})
	rig.Check(t, g.InstallCRDs(t.Context(), kubelab.Standard))
	node := g.Cluster.AddNode()
	m := &kuberig.Manifests{T: t, Plane: g.Plane, Namespace: "lbd-gateway", Node: node.Host, NodeIP: node.IP}
	m.Apply("gateway")
	pod := m.NewPod("daemonset/lbd")
	stop := pod.Start()

	g.SetEndpoints("web", g.StartBackend("web", nil))
	g.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, ports: %s}}`, ServicePorts)
	g.Put("Gateway", "main", `{gatewayClassName: lbd, listeners: [{name: http, protocol: HTTP, port: 80}]}`)
	g.Put("HTTPRoute", "web", `{parentRefs: [{name: main}], rules: [{backendRefs: [{name: web, port: 80}]}]}`)
	url, address := "http://"+g.AwaitGateway("main")[0], g.AwaitLoadBalancer("web")[0]
	g.AwaitBackend(url, "web")
	g.AwaitBackend("http://"+address, "web")
	expectWords(t, pod.Exec("status"), "1 Gateway, 1 LoadBalancer Service")

	t.Log("the class follows the version of the CRDs")
	class := &gatewayv1.GatewayClass{}
	awaitVersion := func(reason string) {
		g.Await(kubelab.Class, class, func() error { return HasCondition(class, class.Status.Conditions, "SupportedVersion", reason) })
	}
	awaitVersion("SupportedVersion")
	m.Kubectl("annotate", "--overwrite", "crd/httproutes."+gatewayv1.GroupName, gatewayv1.GroupName+"/bundle-version=v1.99.0")
	awaitVersion("UnsupportedVersion")
	expectWords(t, meta.FindStatusCondition(class.Status.Conditions, "SupportedVersion").Message, `"v1.99.0"`, "from v1.1 to v1.")

	t.Log("a Service's connection outlives the pod")
	conn, err := g.Client.Dial(t.Context(), "tcp", net.JoinHostPort(address, "9000"))
	rig.Check(t, err)
	defer conn.Close()
	echo := &echoConn{conn, bufio.NewReader(conn)}
	rig.Check(t, echo.exchange("", "web\n"))
	stop()
	rig.Check(t, echo.exchange("without a pod\n", "without a pod\n"))
	stop = pod.Start()
	rig.Check(t, echo.exchange("with the next\n", "with the next\n"))
	g.AwaitBackend(url, "web")
	stop()
	pod.Exec("detach")
}
