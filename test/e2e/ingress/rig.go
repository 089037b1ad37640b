package ingress

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	networking "k8s.io/client-go/kubernetes/typed/networking/v1"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/objects"
	"github.com/lbd/lbd/test/internal/pki"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

const (
	// The file has one route, for a path of this host, to the pod "file".
	fileHost = "file.example.com"
	filePath = "/file"

	tlsPort = "443"
	// sawHeader holds the protocol, security and port by which a pod was reached.
	sawHeader = "Saw"
)

// podPorts are those of every Service and pod.
var podPorts = []objects.Port{
	{Name: "http", Number: 80, Target: 8080},
	{Name: "admin", Number: 90, Target: 9090},
	{Name: "https", Number: 443, Target: 8443},
}

// ingressRig is an lbd whose two services, one with TLS, take Ingresses from one
// apiserver. It has only the rights of examples/rbac/ingress.yaml.
type ingressRig struct {
	*rig.Rig
	*apiServer
	admin *controlplane.Kubectl
	api   *objects.Client
	// No other test uses this namespace or this Ingress class.
	namespace, class string
	log              string

	podHost        *lab.Host
	podCertificate tls.Certificate
	pods           map[string]*pod
	syncs          int
	// web speaks HTTP/1.1 to the VIP, whatever a request's host.
	web *http.Transport
}

// newIngressRig returns a rig on the shared API, once its lbd is ready.
func newIngressRig(t *testing.T) *ingressRig {
	t.Helper()
	r := rig.New(t, rig.UsualMode)
	kuberig.CheckInstalled(t, startShared())
	shared.expose(r)
	return startIngressRig(r, &shared.apiServer)
}

// newIngressRigWithOwnAPI is for a test that stops the API, or needs it without the CRD.
func newIngressRigWithOwnAPI(t *testing.T) *ingressRig {
	t.Helper()
	r, api, dir := rig.New(t, rig.UsualMode), &apiServer{}, t.TempDir()
	t.Cleanup(api.stop)
	kuberig.CheckInstalled(t, api.start(r.Lab, r.LAN, dir))
	return startIngressRig(r, api)
}

var rigsStarted atomic.Int32

func startIngressRig(r *rig.Rig, api *apiServer) *ingressRig {
	t := r.T
	t.Helper()
	name := fmt.Sprint("test-", rigsStarted.Add(1))
	g := &ingressRig{
		Rig: r, apiServer: api, namespace: name, class: name, log: filepath.Join(r.Logs, "lbd"),
		podHost: r.Lab.Host("pods"), pods: map[string]*pod{},
	}
	r.LAN.Join(g.podHost, "eth0", "10.0.0.20/24")
	g.podCertificate = g.issue("pod").TLS
	g.web = g.transport(true)

	var err error
	g.admin, err = g.plane.Kubectl(r.Client, g.server.Address, kuberig.AsAdmin)
	rig.Check(t, err)
	g.api, err = objects.NewClient(g.server.AdminConfig())
	rig.Check(t, err)
	rig.Check(t, objects.Put(t.Context(), g.api.Namespaces(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	t.Cleanup(func() {
		if err := g.ingresses().DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
			t.Error(err)
		}
	})

	g.callAPIAs("lbd")
	g.configure("")
	r.ShowOnFailure(g.server.Name, g.server.LogFile)
	r.ShowOnFailure("lbd", g.log)
	g.launch()
	g.AwaitAPI()
	return g
}

// callAPIAs gives the config a kubeconfig with a user's certificate.
func (g *ingressRig) callAPIAs(user string) {
	g.T.Helper()
	certificate := rig.Issue(g.T, g.plane.CA, pki.Subject{Name: user})
	kubeconfig, err := g.plane.WriteKubeconfig(g.server.Address, controlplane.Credentials{Certificate: certificate})
	rig.Check(g.T, err)
	g.Config.Kubernetes = []string{fmt.Sprintf("kubeconfig: %q", kubeconfig)}
}

// configure sets the config, with some keys for l7.tls.
func (g *ingressRig) configure(tlsKeys string) {
	g.Config.Body = fmt.Sprintf(`services:
  - name: http
    listen: %q
    l7: {ingress: {class: %[3]s}, routes: [{name: from-file, host: %s, pathPrefix: %s, pool: file}]}
  - name: https
    listen: %[2]q
    l7: {ingress: {class: %[3]s}, tls: {%[6]s}}
pools:
  - {name: file, backends: [{name: file, address: "%[7]s:8080"}]}
`, net.JoinHostPort(rig.VIP, rig.WebPort), net.JoinHostPort(rig.VIP, tlsPort), g.class, fileHost, filePath, tlsKeys, g.pod("file").ip)
}

// launch starts lbd with its log in a file, and waits until it is ready.
func (g *ingressRig) launch() {
	g.T.Helper()
	g.spawn()
	g.AwaitReady()
}

// spawn is launch without the wait.
func (g *ingressRig) spawn() {
	g.T.Helper()
	g.SaveConfig()
	g.LBD = g.StartLogged(g.Command("run"), g.log)
}

// kubectl runs as the administrator.
func (g *ingressRig) kubectl(input string, args ...string) string {
	g.T.Helper()
	args = append(args, "--namespace", g.namespace)
	output, err := g.admin.Run(g.T.Context(), input, args...)
	rig.Check(g.T, err)
	return output
}

func (g *ingressRig) issue(host string) *pki.Certificate {
	g.T.Helper()
	certificate, err := g.plane.CA.IssueServing(host)
	rig.Check(g.T, err)
	return certificate
}

// pod is a web server as [rig.WebHandler] describes it, on each of [podPorts].
type pod struct {
	name, ip string
	server   *http.Server
	requests atomic.Int64
}

// pod returns the one with that name, and starts it if it is new.
func (g *ingressRig) pod(name string) *pod {
	g.T.Helper()
	if p, ok := g.pods[name]; ok {
		return p
	}
	p := &pod{name: name, ip: fmt.Sprint("10.0.0.", 21+len(g.pods))}
	p.server = &http.Server{Handler: p, Protocols: new(http.Protocols)}
	p.server.Protocols.SetHTTP1(true)
	p.server.Protocols.SetHTTP2(true)
	p.server.Protocols.SetUnencryptedHTTP2(true)
	g.pods[name] = p
	g.T.Cleanup(func() { p.server.Close() })
	g.podHost.AddAddress("eth0", p.ip+"/24")
	for _, port := range podPorts {
		listener, err := g.podHost.Listen("tcp", net.JoinHostPort(p.ip, strconv.Itoa(int(port.Target))))
		rig.Check(g.T, err)
		if port.Name == "https" {
			listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{g.podCertificate}, NextProtos: []string{"h2", "http/1.1"}})
		}
		go func() { _ = p.server.Serve(listener) }() // It ends with Close.
	}
	return p
}

func (p *pod) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.requests.Add(1)
	security := "cleartext"
	if r.TLS != nil {
		security = "TLS"
	}
	w.Header().Set(sawHeader, fmt.Sprintf("%s %s %d", r.Proto, security, r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr).Port))
	rig.WebHandler(p.name)(w, r)
}

func (g *ingressRig) endpoint(pod string) discoveryv1.Endpoint {
	g.T.Helper()
	return objects.Endpoint(pod, g.pod(pod).ip)
}

// addServices gives each Service one pod, of the same name.
func (g *ingressRig) addServices(names ...string) {
	g.T.Helper()
	for _, name := range names {
		g.addService(name, g.endpoint(name))
	}
}

func (g *ingressRig) addService(name string, endpoints ...discoveryv1.Endpoint) {
	g.T.Helper()
	rig.Check(g.T, objects.Put(g.T.Context(), g.api.Services(g.namespace), objects.Service(name, podPorts...)))
	g.setEndpoints(name, endpoints...)
}

func (g *ingressRig) setEndpoints(service string, endpoints ...discoveryv1.Endpoint) {
	g.T.Helper()
	rig.Check(g.T, objects.Put(g.T.Context(), g.api.EndpointSlices(g.namespace), objects.Slice(service, podPorts, endpoints...)))
}

// put creates or replaces Ingresses. Those of [objects.Class] get the rig's own class.
func (g *ingressRig) put(ingresses ...*networkingv1.Ingress) {
	g.T.Helper()
	for _, ingress := range ingresses {
		if class := ingress.Spec.IngressClassName; class != nil && *class == objects.Class {
			ingress.Spec.IngressClassName = &g.class
		}
		rig.Check(g.T, objects.Put(g.T.Context(), g.ingresses(), ingress))
	}
}

// putNextSecond waits for the next second and then writes the Ingress, because creation times are kept in
// whole seconds.
func (g *ingressRig) putNextSecond(ingress *networkingv1.Ingress) {
	g.T.Helper()
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	g.put(ingress)
}

func (g *ingressRig) delete(ingress string) {
	g.T.Helper()
	rig.Check(g.T, g.ingresses().Delete(g.T.Context(), ingress, metav1.DeleteOptions{}))
}

func (g *ingressRig) putSecret(name string, certPEM, keyPEM []byte) {
	g.T.Helper()
	rig.Check(g.T, objects.Put(g.T.Context(), g.api.Secrets(g.namespace), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Type:       corev1.SecretTypeTLS,
		Data:       map[string][]byte{corev1.TLSCertKey: certPEM, corev1.TLSPrivateKeyKey: keyPEM},
	}))
}

// sync returns once every Ingress, Service and EndpointSlice written so far is in
// force, so that a test can assert what must not happen. Each kind is watched in
// order, and sync waits for a new one of each.
func (g *ingressRig) sync() {
	g.T.Helper()
	g.syncs++
	name := fmt.Sprint("sync-", g.syncs)
	g.addService(name, g.endpoint("sync"))
	g.put(objects.Ingress(name, nil, objects.Whole(name+".test", name)))
	g.await("http://"+name+".test/", "sync")
}

// awaitEvent waits for a warning about an object that holds all the words.
func (g *ingressRig) awaitEvent(kind, name string, words ...string) {
	g.T.Helper()
	eventually.Succeeds(g.T, rig.Patience, func() error {
		messages := g.warnings(kind, name)
		for _, message := range messages {
			if rig.ContainsAll(message, words...) {
				g.T.Logf("%s %s: %s", kind, name, message)
				return nil
			}
		}
		return fmt.Errorf("%s %s has the warnings %q, want one with %q", kind, name, messages, words)
	})
}

func (g *ingressRig) warnings(kind, name string) (messages []string) {
	g.T.Helper()
	// kubectl describe finds them by UID, so they must have one.
	selector := fmt.Sprintf("type=Warning,involvedObject.kind=%s,involvedObject.name=%s,involvedObject.uid!=", kind, name)
	events, err := g.api.Events(g.namespace).List(g.T.Context(), metav1.ListOptions{FieldSelector: selector})
	rig.Check(g.T, err)
	for _, event := range events.Items {
		messages = append(messages, event.Message)
	}
	return messages
}

func (g *ingressRig) ingresses() networking.IngressInterface { return g.api.Ingresses(g.namespace) }
