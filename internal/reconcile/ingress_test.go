package reconcile_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/readiness"
)

func TestIngressRoutesFollowTheFiles(t *testing.T) {
	n := boot(t, &recorder{}, t.TempDir(), withFileRoute())
	n.edit(func(o *resource.Set) { app(o, ingressTo("web", "a.test"), 3) })
	n.expectRoutes(" q", "a.test n/web:80")
	proxyOf(n).expect(t, "p: 1=100", "q: 2=100", "n/web:80: 3=100")
	if applies := n.path.(*recorder).applies; applies != 1 {
		t.Errorf("the data path had %d applies, though only the first concerned it", applies)
	}
}

func TestWhatLeavesAnIngressFinishesItsRequests(t *testing.T) {
	for name, tc := range map[string]struct {
		leave  func(*resource.Set)
		reason string
		pools  []string
	}{
		"endpoint": {func(o *resource.Set) { o.EndpointSlices = nil }, "removed from the EndpointSlice", []string{"n/web:80"}},
		"pool":     {func(o *resource.Set) { o.Ingresses = nil }, "no route or service uses its pool any more", nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := boot(t, &recorder{}, t.TempDir(), ingressOnly())
				proxy := proxyOf(n)
				n.edit(func(o *resource.Set) { app(o, ingressTo("web", "a.test"), 1, 2) })
				proxy.count(clientsOn("n/web:80", 2, 1))
				n.pass(10 * time.Second)
				n.edit(tc.leave)
				n.pass(time.Minute)
				proxy.expect(t, "n/web:80: 2=0")
				if status, err := n.Status(); err != nil || status.Pools[0].Backends[0].Reason != tc.reason {
					t.Errorf("the pools are %+v, %v; want the reason %q", status.Pools, err, tc.reason)
				}
				n.load(ingressOnly()) // which must not restart the clock
				n.pass(model.DefaultDrainTimeout - time.Minute)
				proxy.expect(t, "n/web:80: 2=reset")
				n.pass(3 * time.Second)
				n.expectPools(tc.pools...)
			})
		})
	}
}

func TestATerminatingPodDrainsUnlessItIsTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := boot(t, &recorder{}, t.TempDir(), ingressOnly())
		proxy := proxyOf(n)
		terminate := func(port uint16) {
			s := sliceOf("web", port)
			c := &s.Endpoints[0].Conditions
			c.Ready, c.Serving, c.Terminating = new(false), new(true), new(true)
			n.edit(func(o *resource.Set) { o.EndpointSlices = put(o.EndpointSlices, s) })
		}
		n.edit(func(o *resource.Set) { app(o, ingressTo("web", "a.test"), 1, 2) })
		terminate(1)
		n.pass(model.DefaultDrainTimeout - time.Second)
		proxy.expect(t, "n/web:80: 1=0 2=100")
		n.pass(time.Second)
		proxy.expect(t, "n/web:80: 1=reset 2=100")
		terminate(2)
		proxy.expect(t, "n/web:80: 1=100 2=100")
	})
}

func TestAnIngressBackendCanBeDrained(t *testing.T) {
	n := boot(t, &recorder{}, t.TempDir(), ingressOnly())
	n.edit(func(o *resource.Set) { app(o, ingressTo("web", "a.test"), 1, 2) })
	request := admin.DrainRequest{Pool: "n/web:80", Backend: "pod1"}
	if err := n.Drain(t.Context(), request); err != nil {
		t.Fatal(err)
	}
	proxyOf(n).expect(t, "n/web:80: 1=0 2=100")
	n.edit(func(o *resource.Set) { app(o, ingressTo("web", "a.test"), 3) })
	proxyOf(n).expect(t, "n/web:80: 1=0 2=100 3=100")
	if err := n.Undrain(t.Context(), request); err != nil {
		t.Fatal(err)
	}
	proxyOf(n).expect(t, "n/web:80: 1=100 2=100 3=100")
	request.Cluster = true
	if err := n.Drain(t.Context(), request); err == nil || !strings.Contains(err.Error(), "comes from the cluster") {
		t.Errorf("with --cluster: %v", err)
	}
}

func TestACanaryHasItsWeightWhileItHasPods(t *testing.T) {
	n := boot(t, &recorder{}, t.TempDir(), ingressOnly())
	expect := func(route string, weight int) {
		t.Helper()
		n.expectRoutes(route)
		status, _ := n.Status()
		r := status.Services[0].L7.Routes[0]
		if r.Source != admin.FromIngress || r.Ingress != "n/web" || r.Canary.Ingress != "n/next" || r.Canary.Weight != 100 || r.Canary.EffectiveWeight != weight {
			t.Fatalf("the route is %+v with %+v, want a weight in force of %d", r, r.Canary, weight)
		}
	}
	n.edit(func(o *resource.Set) {
		app(o, ingressTo("web", "a.test"), 1)
		app(o, ingressTo("next", "a.test", "canary", "true", "canary-weight", "100"))
	})
	expect("a.test n/web:80, n/next:80 0", 0)
	n.edit(func(o *resource.Set) {
		o.EndpointSlices = put(without(o.EndpointSlices, "web-1"), sliceOf("next", 2))
	})
	expect("a.test n/web:80, n/next:80 100", 100)
}

func TestAnEndpointThatIsLbdIsLeftOut(t *testing.T) {
	n := boot(t, &recorder{}, t.TempDir(), ingressOnly())
	n.edit(func(o *resource.Set) { app(o, ingressTo("web", "a.test"), 80, 81, 82) })
	proxyOf(n).expect(t, "n/web:80: 81=100 82=100")
	if p := n.api.reported.Problems; len(p) != 1 || p[0].Object.Name != "web" || !strings.Contains(p[0].Cause, "forward to itself") {
		t.Errorf("the problems are %+v", p)
	}

	cfg := ingressOnly()
	cfg.Services[0].Listen = []netip.AddrPort{netip.MustParseAddrPort("0.0.0.0:81")}
	n.load(cfg)
	proxyOf(n).expect(t, "n/web:80: 80=100 82=100 81=0")
}

func TestAFailedReloadLeavesTheIngressesAlone(t *testing.T) {
	n := boot(t, &recorder{}, t.TempDir(), ingressOnly())
	n.edit(func(o *resource.Set) { app(o, ingressTo("web", "a.test"), 1) })
	path := n.path.(*recorder)
	path.fault = errors.New("no room")
	if n.configure(unprobed("p", 2)) == nil {
		t.Fatal("the reload succeeded")
	}
	path.fault = nil
	n.Reapply(true)
	proxyOf(n).expect(t, "n/web:80: 1=100")
	n.expectRoutes("a.test n/web:80")
}

func TestL4ConnectionsDrainWhenOnlyIngressesAreLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := boot(t, &recorder{}, t.TempDir(), unprobed("p", 1))
		path := n.path.(*recorder)
		path.connect(1)
		n.load(ingressOnly())
		n.pass(59 * time.Second)
		path.expect(t, "1=0")
		n.pass(5 * time.Second)
		path.expect(t, "")
		if status, _ := n.Status(); len(status.Pools) != 0 {
			t.Errorf("the pools are %+v", status.Pools)
		}
	})
}

// secretFor returns a Secret, and the certificate in it.
func secretFor(t *testing.T, host string) (*corev1.Secret, *tls.Certificate) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		t.Fatal(err)
	}
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	certPEM, keyPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	certificate, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		t.Fatal(err)
	}
	return &corev1.Secret{ObjectMeta: meta("cert"), Data: map[string][]byte{corev1.TLSCertKey: certPEM, corev1.TLSPrivateKeyKey: keyPEM}}, &certificate
}

func TestSecretsFollowTheFilesCertificates(t *testing.T) {
	_, own := secretFor(t, "own.a.test")
	cfg := ingressOnly()
	cfg.Services[0].L7.TLS = &model.ServerTLS{Certificates: []model.KeyPair{{Certificate: own}}}
	n := boot(t, &recorder{}, t.TempDir(), cfg)
	expect := func(name string, want *tls.Certificate) {
		t.Helper()
		got, err := proxyOf(n).config.Services[0].TLS.GetCertificate(&tls.ClientHelloInfo{
			ServerName: name, SupportedVersions: []uint16{tls.VersionTLS13}, SignatureSchemes: []tls.SignatureScheme{tls.Ed25519},
		})
		if err != nil || want != nil && !got.Leaf.Equal(want.Leaf) || want == nil && got.Leaf.Subject.CommonName != "lbd default certificate" {
			t.Errorf("%s got the wrong certificate, or %v", name, err)
		}
	}
	var renewed *tls.Certificate
	for range 2 {
		var secret *corev1.Secret
		secret, renewed = secretFor(t, "*.a.test")
		n.edit(func(o *resource.Set) {
			i := ingressTo("web", "*.a.test")
			i.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{"*.a.test"}, SecretName: "cert"}}
			app(o, i, 1)
			o.Secrets = put(o.Secrets, secret)
		})
		expect("x.a.test", renewed)
		expect("own.a.test", own)
		expect("b.test", own)
	}
	n.load(cfg)
	n.edit(func(o *resource.Set) { o.Secrets = nil }) // the new client is refused them
	expect("x.a.test", renewed)

	_, wide := secretFor(t, "*.a.test")
	cfg.Services[0].L7.TLS.Certificates = []model.KeyPair{{Certificate: own}, {Certificate: wide}}
	n.load(cfg)
	expect("x.a.test", wide)
	cfg.Services[0].L7.TLS = &model.ServerTLS{}
	n.load(cfg)
	expect("own.a.test", renewed)
	expect("b.test", nil)
}

// withFileRoute has one for every host, so it serves something without the Ingresses.
func withFileRoute() *config.Config {
	cfg := proxying(unprobed("p", 1), 100, unprobed("q", 2))
	cfg.Services[0].L7.Ingress = &model.Ingress{Class: "lbd"}
	return cfg
}

func TestReadinessWaitsOnlyForAnAPIThatMayAnswer(t *testing.T) {
	for name, end := range map[string]func(*api){"listed": func(a *api) { a.listed = true }, "away": func(a *api) { a.failed = true }} {
		n := boot(t, &recorder{}, t.TempDir(), withFileRoute())
		n.ingresses.Sync()
		if n.step(); n.ready() {
			t.Errorf("%s: ready before the API's answer", name)
		}
		end(n.api)
		if n.step(); n.ready() {
			t.Errorf("%s: ready before the answer is in force", name)
		}
		n.ingresses.Sync()
		if n.step(); !n.ready() {
			t.Errorf("%s: not ready", name)
		}
		n.expectRoutes(" q") // and the service's pool keeps the rest
	}
}

func TestANodeWithNoRoutesIsNotReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := boot(t, &recorder{}, t.TempDir(), ingressOnly())
		go n.gate.Announce(t.Context(), n.path.Attract)
		expect := func(unready string, attracted ...bool) {
			t.Helper()
			n.ingresses.Sync()
			synctest.Wait()
			n.step()
			synctest.Wait()
			expectError(t, n.gate.Err(), unready)
			path := n.path.(*recorder)
			path.with(func() {
				if got := slices.Compact(slices.Clone(path.attracted)); !slices.Equal(got, attracted) {
					t.Errorf("Attract got %v, want %v", got, attracted)
				}
			})
		}
		n.api.failed = true
		expect("has not listed the Ingresses", false)
		if n.expectRoutes(" 503"); !n.gate.Started() {
			t.Error("systemd would time the start out")
		}
		n.load(ingressOnly())
		expect("has not listed the Ingresses", false)

		n.api.listed = true // and there are none
		expect("", false, true)
		n.expectRoutes()

		other := ingressOnly()
		other.Services[0].L7.Ingress.Class = "other"
		n.load(other)
		expect("", false, true)
		n.expectRoutes(" 503")
		n.api.failed = true
		expect("has not listed the Ingresses", false, true, false)
		n.load(unprobed("p", 1))
		expect("", false, true, false, true)
	})
}

func TestACanaryFailsOpenOnlyWithoutAReadyStable(t *testing.T) {
	n := boot(t, &recorder{}, t.TempDir(), ingressOnly())
	expect := func(failOpen bool) {
		t.Helper()
		if got := n.snapshot("n/next:80"); got.FailOpen != failOpen || (got.Backends[0].EffectiveWeight > 0) != failOpen {
			t.Fatalf("the canary's pool is %+v, want it to fail open: %t", got, failOpen)
		}
	}
	n.edit(func(o *resource.Set) {
		app(o, ingressTo("web", "a.test"), 1)
		app(o, ingressTo("next", "a.test", "canary", "true", "canary-weight", "50"), 2)
		c := &o.EndpointSlices[1].Endpoints[0].Conditions
		c.Ready, c.Serving, c.Terminating = new(false), new(true), new(true)
	})
	expect(false)
	n.edit(func(o *resource.Set) { o.EndpointSlices = without(o.EndpointSlices, "web-1") })
	expect(true)
	n.edit(func(o *resource.Set) { o.EndpointSlices = put(o.EndpointSlices, sliceOf("web", 1)) })
	expect(false)

	request := admin.DrainRequest{Pool: "n/web:80", Backend: "pod1", Force: true}
	if err := n.Drain(t.Context(), request); err != nil {
		t.Fatal(err)
	}
	expect(true)
	if err := n.Undrain(t.Context(), request); err != nil {
		t.Fatal(err)
	}
	expect(false)

	n.edit(func(o *resource.Set) {
		direct := ingressTo("next", "b.test")
		direct.Name = "direct"
		o.Ingresses = put(o.Ingresses, direct)
	})
	expect(true)
	n.expectRoutes("a.test n/web:80, n/next:80 0", "b.test n/next:80")
}

func TestIngressesOutlastTheAPI(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		n := boot(t, &recorder{}, dir, ingressOnly())
		n.edit(func(o *resource.Set) { app(o, ingressTo("web", "a.test"), 1) })
		n.load(ingressOnly())
		n.ingresses.Sync()
		n.expectRoutes("a.test n/web:80")

		for range 2 {
			n.save()
			n = boot(t, &recorder{}, dir, ingressOnly())
			n.expectRoutes("a.test n/web:80")
			proxyOf(n).expect(t, "n/web:80: 1=100")
			n.ingresses.Sync()
			if n.step(); n.ready() {
				t.Error("ready with stored routes, though the API may be about to answer")
			}
			time.Sleep(readiness.RestartWait)
			n.ingresses.Sync()
			n.step()
			if status, _ := n.Status(); !status.Ready || status.Ingress.Listed || n.api.reported != nil {
				t.Errorf("ready is %v with %+v, and the API was told %v", status.Ready, status.Ingress, n.api.reported)
			}
		}

		n.load(unprobed("p", 1))
		n.save()
		if _, err := os.Stat(filepath.Join(dir, "ingresses.json")); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("without l7.ingress, the file: %v", err)
		}
	})
}
