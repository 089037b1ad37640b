package test

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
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
	*rig
	cluster *cluster
	admin   *controlplane.Kubectl
	api     *objects.Client
	// namespace is the current subtest's.
	namespace string
	log       string

	podHost        *lab.Host
	podCertificate tls.Certificate
	pods           map[string]*pod
	syncs          int
	// web speaks HTTP/1.1 to the VIP, whatever a request's host.
	web *http.Transport
}

func newIngressRig(t *testing.T) *ingressRig {
	t.Helper()
	r := newRig(t, usualMode)
	g := &ingressRig{
		rig: r, cluster: newClusterWith(r, 1), log: filepath.Join(r.logs, "lbd"),
		podHost: r.lab.Host("pods"), pods: map[string]*pod{},
	}
	r.lan.Join(g.podHost, "eth0", "10.0.0.20/24")
	server := g.cluster.servers[0]
	g.admin = g.cluster.kubectl(r.client, server.Address, asAdmin)
	var err error
	g.api, err = objects.NewClient(server.AdminConfig())
	check(t, err)
	g.podCertificate = g.issue("pod").TLS
	g.web = g.transport(true)

	own, err := g.cluster.CA.IssueClient(controlplane.Subject{Name: "lbd"})
	check(t, err)
	kubeconfig, err := g.cluster.WriteKubeconfig(server.Address, controlplane.Credentials{Certificate: own})
	check(t, err)
	r.config.kubernetes = []string{fmt.Sprintf("kubeconfig: %q", kubeconfig)}
	// A subtest's pods are as lasting as the rig.
	t.Cleanup(func() {
		for _, p := range g.pods {
			p.server.Close()
		}
	})
	g.configure("")

	g.cluster.awaitServing()
	rights, err := os.ReadFile("../examples/rbac/ingress.yaml")
	check(t, err)
	g.kubectl(string(rights), "create", "--validate=strict", "-f", "-")
	r.showOnFailure("lbd", g.log)
	g.launch()
	g.awaitAPI()
	return g
}

// configure sets the config, with some keys for l7.tls.
func (g *ingressRig) configure(tlsKeys string) {
	g.config.body = fmt.Sprintf(`services:
  - name: http
    listen: %q
    l7: {ingress: {class: %[3]s}, routes: [{name: from-file, host: %s, pathPrefix: %s, pool: file}]}
  - name: https
    listen: %[2]q
    l7: {ingress: {class: %[3]s}, tls: {%[6]s}}
pools:
  - {name: file, backends: [{name: file, address: "%[7]s:8080"}]}
`, net.JoinHostPort(vip, webPort), net.JoinHostPort(vip, tlsPort), objects.Class, fileHost, filePath, tlsKeys, g.pod("file").ip)
}

// launch is [rig.startLBD] with a log that names lbd's successors.
func (g *ingressRig) launch() {
	g.t.Helper()
	g.spawn()
	g.awaitReady()
}

// spawn is launch without the wait.
func (g *ingressRig) spawn() {
	g.t.Helper()
	g.saveConfig()
	log, err := os.OpenFile(g.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	check(g.t, err)
	defer log.Close()
	cmd := g.command("run")
	cmd.Stderr = log
	g.lbd, err = g.node.Start(cmd)
	check(g.t, err)
}

// subtest runs a test in a namespace of its own, and then deletes its Ingresses.
func (g *ingressRig) subtest(name string, test func(*ingressRig)) {
	parent := g.t
	parent.Run(name, func(t *testing.T) {
		g.t, g.namespace = t, name
		defer func() { g.t = parent }()
		check(t, objects.Put(t.Context(), g.api.Namespaces(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
		defer func() {
			if err := g.ingresses().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
				t.Error(err)
			}
		}()
		test(g)
	})
}

// kubectl runs as the administrator.
func (g *ingressRig) kubectl(input string, args ...string) string {
	g.t.Helper()
	if g.namespace != "" {
		args = append(args, "--namespace", g.namespace)
	}
	output, err := g.admin.Run(g.t.Context(), input, args...)
	check(g.t, err)
	return output
}

func (g *ingressRig) issue(host string) *controlplane.Certificate {
	g.t.Helper()
	certificate, err := g.cluster.CA.IssueServing(host)
	check(g.t, err)
	return certificate
}

// pod is a web server as [webHandler] describes it, on each of [podPorts].
type pod struct {
	name, ip string
	server   *http.Server
	requests atomic.Int64
}

// pod returns the one with that name, and starts it if it is new.
func (g *ingressRig) pod(name string) *pod {
	g.t.Helper()
	if p, ok := g.pods[name]; ok {
		return p
	}
	p := &pod{name: name, ip: fmt.Sprint("10.0.0.", 21+len(g.pods))}
	p.server = &http.Server{Handler: p, Protocols: new(http.Protocols)}
	p.server.Protocols.SetHTTP1(true)
	p.server.Protocols.SetHTTP2(true)
	p.server.Protocols.SetUnencryptedHTTP2(true)
	g.pods[name] = p
	g.podHost.AddAddress("eth0", p.ip+"/24")
	for _, port := range podPorts {
		listener, err := g.podHost.Listen("tcp", net.JoinHostPort(p.ip, strconv.Itoa(int(port.Target))))
		check(g.t, err)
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
	webHandler(p.name)(w, r)
}

func (g *ingressRig) endpoint(pod string) discoveryv1.Endpoint {
	g.t.Helper()
	return objects.Endpoint(pod, g.pod(pod).ip)
}

// addServices gives each Service one pod, of the same name.
func (g *ingressRig) addServices(names ...string) {
	g.t.Helper()
	for _, name := range names {
		g.addService(name, g.endpoint(name))
	}
}

func (g *ingressRig) addService(name string, endpoints ...discoveryv1.Endpoint) {
	g.t.Helper()
	check(g.t, objects.Put(g.t.Context(), g.api.Services(g.namespace), objects.Service(name, podPorts...)))
	g.setEndpoints(name, endpoints...)
}

func (g *ingressRig) setEndpoints(service string, endpoints ...discoveryv1.Endpoint) {
	g.t.Helper()
	check(g.t, objects.Put(g.t.Context(), g.api.EndpointSlices(g.namespace), objects.Slice(service, podPorts, endpoints...)))
}

func (g *ingressRig) put(ingresses ...*networkingv1.Ingress) {
	g.t.Helper()
	for _, ingress := range ingresses {
		check(g.t, objects.Put(g.t.Context(), g.ingresses(), ingress))
	}
}

// putYounger first waits for the next second, since ages are kept in whole ones.
func (g *ingressRig) putYounger(ingress *networkingv1.Ingress) {
	g.t.Helper()
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	g.put(ingress)
}

func (g *ingressRig) delete(ingress string) {
	g.t.Helper()
	check(g.t, g.ingresses().Delete(g.t.Context(), ingress, metav1.DeleteOptions{}))
}

func (g *ingressRig) putSecret(name string, certPEM, keyPEM []byte) {
	g.t.Helper()
	check(g.t, objects.Put(g.t.Context(), g.api.Secrets(g.namespace), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Type:       corev1.SecretTypeTLS,
		Data:       map[string][]byte{corev1.TLSCertKey: certPEM, corev1.TLSPrivateKeyKey: keyPEM},
	}))
}

// sync returns once every Ingress, Service and EndpointSlice written so far is in
// force, so that a test can assert what must not happen. Each kind is watched in
// order, and sync waits for a new one of each.
func (g *ingressRig) sync() {
	g.t.Helper()
	g.syncs++
	name := fmt.Sprint("sync-", g.syncs)
	g.addService(name, g.endpoint("sync"))
	g.put(objects.Ingress(name, nil, objects.Whole(name+".test", name)))
	g.await("http://"+name+".test/", "sync")
}

// awaitEvent waits for a warning about an object that holds all the words.
func (g *ingressRig) awaitEvent(kind, name string, words ...string) {
	g.t.Helper()
	eventually.Succeeds(g.t, patience, func() error {
		messages := g.warnings(kind, name)
		for _, message := range messages {
			if holdsAll(message, words...) {
				g.t.Logf("%s %s: %s", kind, name, message)
				return nil
			}
		}
		return fmt.Errorf("%s %s has the warnings %q, want one with %q", kind, name, messages, words)
	})
}

func (g *ingressRig) warnings(kind, name string) (messages []string) {
	g.t.Helper()
	// kubectl describe finds them by UID, so they must have one.
	selector := fmt.Sprintf("type=Warning,involvedObject.kind=%s,involvedObject.name=%s,involvedObject.uid!=", kind, name)
	events, err := g.api.Events(g.namespace).List(g.t.Context(), metav1.ListOptions{FieldSelector: selector})
	check(g.t, err)
	for _, event := range events.Items {
		messages = append(messages, event.Message)
	}
	return messages
}

func holdsAll(text string, words ...string) bool {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

func (g *ingressRig) ingresses() networking.IngressInterface { return g.api.Ingresses(g.namespace) }
