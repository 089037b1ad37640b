package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/kubelab"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

const (
	ingressService = "  - {name: ingress, listen: " + rig.VIP + ":" + ingressPort + ", l7: {ingress: {class: lbd}}}\n"

	gatewayManifest = `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: soak},
  spec: {gatewayClassName: ` + kubelab.Class + `, listeners: [{name: http, port: ` + rig.WebPort + `, protocol: HTTP}]}}`

	// soakHost is the host that the clients ask for, and also the name of its Ingress and its HTTPRoute.
	soakHost = "soak"
)

// soakKubernetes is a real kube-apiserver, with an application that the soak keeps releasing anew.
type soakKubernetes struct {
	*kubelab.Cluster
	pods []*soakPod
	// release is the one that the clients' routes lead to.
	release soakRelease
}

func startCluster(t *testing.T, l *lab.Lab) *soakKubernetes {
	t.Helper()
	cluster, err := kubelab.Start(t.Context(), l, kubelab.Options{Dir: t.TempDir(), Channel: kubelab.Standard})
	kuberig.CheckInstalled(t, err)
	t.Cleanup(cluster.Close)
	rights, err := os.ReadFile(rig.Path("examples", "rbac", "ingress.yaml"))
	rig.Check(t, err)
	c := &soakKubernetes{Cluster: cluster}
	rig.Check(t, c.apply(string(rights), kubelab.ClassManifest, gatewayManifest))
	return c
}

func (c *soakKubernetes) configKeys() []string {
	return []string{fmt.Sprintf("kubeconfig: %q", c.Kubeconfig), "addresses: [" + gatewayVIP + "]", "gateways: {}"}
}

func (c *soakKubernetes) apply(documents ...string) error {
	return c.Apply(context.Background(), "default", strings.Join(documents, "\n---\n"))
}

// soakRelease numbers the versions of the application. Each has objects with names of their own, so that anything
// that lbd keeps of a deleted object adds up.
type soakRelease int

const releasePrefix = "release-"

func (r soakRelease) String() string { return fmt.Sprint(releasePrefix, int(r)) }

func (r soakRelease) service() string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {clusterIP: None, ports: [{name: http, port: 80}]}}`, r)
}

// slice returns the EndpointSlice of the pods, in which all are ready but for one that may be terminating.
func (r soakRelease) slice(pods []*soakPod, terminating *soakPod) string {
	var endpoints []string
	for _, pod := range pods {
		endpoints = append(endpoints, fmt.Sprintf(`{addresses: [%s], targetRef: {kind: Pod, name: %s}, conditions: {ready: %t, serving: true, terminating: %t}}`,
			pod.IP, pod.name, pod != terminating, pod == terminating))
	}
	return fmt.Sprintf(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: %[1]s, labels: {kubernetes.io/service-name: %[1]s}},
  addressType: IPv4, ports: [{name: http, port: %[2]s}], endpoints: [%[3]s]}`, r, rig.WebPort, strings.Join(endpoints, ", "))
}

// routes returns an Ingress and an HTTPRoute that are named like their host. Both tell the pod of the release in X-Forwarded-Prefix.
func (r soakRelease) routes(host string) string {
	return fmt.Sprintf(`{apiVersion: networking.k8s.io/v1, kind: Ingress,
  metadata: {name: %[1]s, annotations: {nginx.ingress.kubernetes.io/rewrite-target: /$1,
    nginx.ingress.kubernetes.io/x-forwarded-prefix: /%[2]s, nginx.ingress.kubernetes.io/limit-connections: "64"}},
  spec: {ingressClassName: lbd, rules: [{host: %[1]s, http: {paths: [{path: "/(.*)", pathType: ImplementationSpecific, backend: {service: {name: %[2]s, port: {number: 80}}}}]}}]}}
---
{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: %[1]s}, spec: {parentRefs: [{name: soak}], hostnames: [%[1]s], rules: [{
  filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: X-Forwarded-Prefix, value: /%[2]s}]}}], backendRefs: [{name: %[2]s, port: 80}]}]}}`, host, r)
}

// startApplication starts the pods, and creates the first release.
func (s *soak) startApplication() {
	s.T.Helper()
	c := s.cluster
	for _, name := range soakPods {
		pod := &soakPod{Member: c.AddPodHost(name), name: name, records: s.recordsOf(name)}
		rig.Check(s.T, pod.start())
		s.T.Cleanup(func() { pod.server.Close() })
		c.pods = append(c.pods, pod)
	}
	rig.Check(s.T, c.apply(c.release.service(), c.release.slice(c.pods, nil), c.release.routes(soakHost)))
}

// startChangingCluster keeps releasing the application and replacing its pods, each at least once. The returned function waits for
// the end of the change that is under way.
func (s *soak) startChangingCluster() (stop func()) {
	ctx, cancel := context.WithCancel(s.T.Context())
	random := s.newRandom()
	var changing sync.WaitGroup
	changing.Go(func() {
		changes := []func(*rand.Rand) error{s.release, s.replacePod, s.release}
		for i := 0; i < len(changes) || ctx.Err() == nil; i++ {
			time.Sleep(soakUpTo(random, 2*time.Second))
			if err := changes[i%len(changes)](random); err != nil {
				s.T.Errorf("%s %v", time.Now().Format(soakClock), err)
				return
			}
		}
	})
	return func() {
		cancel()
		changing.Wait()
	}
}

// release creates the next release with routes of its own, moves the clients' routes to it, and then deletes the rest.
func (s *soak) release(*rand.Rand) error {
	s.restarting.RLock()
	defer s.restarting.RUnlock()
	c := s.cluster
	old, next := c.release, c.release+1
	s.note("move the cluster's routes to %s", next)
	preview := next.String()
	if err := c.apply(next.routes(preview), next.service(), next.slice(c.pods, nil)); err != nil {
		return err
	}
	if err := s.awaitRoutes(preview, next.String()); err != nil {
		return err
	}
	if err := c.apply(next.routes(soakHost)); err != nil {
		return err
	}
	if err := s.awaitRoutes(soakHost, next.String()); err != nil {
		return err
	}
	c.release = next
	if err := c.Delete(context.Background(), "default", strings.Join([]string{old.service(), old.slice(nil, nil), next.routes(preview)}, "\n---\n")); err != nil {
		return err
	}
	return s.awaitRoutes(preview, "")
}

// replacePod takes a pod through its termination, and starts it again.
func (s *soak) replacePod(random *rand.Rand) error {
	c := s.cluster
	pod := c.pods[random.IntN(len(c.pods))]
	others := slices.DeleteFunc(slices.Clone(c.pods), func(p *soakPod) bool { return p == pod })
	s.note("replace %s", pod.name)
	if err := s.setEndpoints(c.release.slice(c.pods, pod), pod, false); err != nil {
		return err
	}
	if err := pod.terminate(); err != nil {
		return err
	}
	if err := errors.Join(c.apply(c.release.slice(others, nil)), pod.start()); err != nil {
		return err
	}
	return s.setEndpoints(c.release.slice(c.pods, nil), pod, true)
}

// setEndpoints applies a slice, and waits until lbd has a pod as ready, or as not ready, in each pool of the release.
func (s *soak) setEndpoints(slice string, pod *soakPod, ready bool) error {
	s.restarting.RLock()
	defer s.restarting.RUnlock()
	if err := s.cluster.apply(slice); err != nil {
		return err
	}
	return await(func() error {
		status, err := s.admin.Status(context.Background())
		for _, pool := range status.Pools {
			if b, _ := pool.Backend(pod.name); strings.Contains(pool.Name, s.cluster.release.String()+":") && ready != (b.State == rig.Ready) {
				return fmt.Errorf("%s is still %q in the pool %s", pod.name, b.State, pool.Name)
			}
		}
		return err
	})
}

// awaitRoutes waits until the Ingress and the HTTPRoute of a host lead to a release, or until both are gone if that is "".
func (s *soak) awaitRoutes(host, release string) error {
	return await(func() error {
		return errors.Join(s.leadsTo(net.JoinHostPort(rig.VIP, ingressPort), host, release), s.leadsTo(net.JoinHostPort(gatewayVIP, rig.WebPort), host, release))
	})
}

func (s *soak) leadsTo(address, host, release string) error {
	request, err := http.NewRequest(http.MethodGet, "http://"+address+"/readyz", nil)
	if err != nil {
		return err
	}
	request.Host = host
	client := http.Client{Timeout: rig.Patience / 3, Transport: &http.Transport{DialContext: s.Client.Dial, DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if got := response.Header.Get(prefixHeader); got != "/"+release && (release != "" || response.StatusCode != http.StatusNotFound) {
		return fmt.Errorf("the host %s at %s answers %s from the release %q, want %q", host, address, response.Status, got, release)
	}
	return nil
}

// await is [eventually.Succeeds] for a goroutine that may not end the test.
func await(f func() error) (err error) {
	eventually.Holds(rig.Patience, func() bool {
		if err = f(); err != nil {
			time.Sleep(50 * time.Millisecond)
		}
		return err == nil
	})
	return err
}
