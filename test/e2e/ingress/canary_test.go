package ingress

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/objects"
	"github.com/lbd/lbd/test/internal/rig"
)

func canaryIngress(name string, annotations objects.Annotations, path objects.Path) *networkingv1.Ingress {
	all := objects.Annotations{"canary": "true"}
	maps.Copy(all, annotations)
	return objects.Ingress(name, all, path)
}

// putPair sends a host to one Service, and some of its requests to another.
func (g *ingressRig) putPair(host, stable, canary string, annotations objects.Annotations) {
	g.T.Helper()
	g.put(objects.Ingress(host, nil, objects.Whole(host, stable)), canaryIngress(host+"-canary", annotations, objects.Whole(host, canary)))
}

func TestIngressCanaryAnnotations(t *testing.T) {
	rig.Parallel(t)
	g := newIngressRig(t)
	const (
		stable, canary = "stable", "canary"
		// next leaves it to the weight, so each row is tried at both 0 and 100.
		next = "next"
	)
	// requests holds where those with some headers go. "|" parts the headers.
	type requests map[string]string
	rows := []struct {
		name        string
		annotations objects.Annotations
		want        requests
	}{
		{"header", objects.Annotations{"canary-by-header": "X-Try"},
			requests{"X-Try: always": canary, "X-Try: never": stable, "X-Try: Always": next, "X-Try: yes": next, "X-Other: always": next}},
		{"value", objects.Annotations{"canary-by-header": "X-Try", "canary-by-header-value": "beta"},
			requests{"X-Try: beta": canary, "X-Try: Beta": next, "X-Try: betas": next, "X-Try: always": next, "X-Try: never": next}},
		{"pattern", objects.Annotations{"canary-by-header": "X-Try", "canary-by-header-pattern": "v[0-9]+"},
			requests{"X-Try: v2": canary, "X-Try: app-v22-beta": canary, "X-Try: v": next, "X-Try: always": next, "X-Try: never": next}},
		{"value-and-pattern", objects.Annotations{"canary-by-header": "X-Try", "canary-by-header-value": "beta", "canary-by-header-pattern": "v[0-9]+"},
			requests{"X-Try: beta": canary, "X-Try: v2": next}},
		{"cookie", objects.Annotations{"canary-by-cookie": "try"},
			requests{"Cookie: a=b; try=always": canary, "Cookie: try=never": stable, "Cookie: try=yes": next, "Cookie: retry=always": next}},
		{"header-then-cookie", objects.Annotations{"canary-by-header": "X-Try", "canary-by-cookie": "try"},
			requests{
				"X-Try: always|Cookie: try=never": canary, "X-Try: never|Cookie: try=always": stable,
				"X-Try: yes|Cookie: try=always": canary, "X-Try: yes|Cookie: try=never": stable, "X-Try: yes|Cookie: try=yes": next,
			}},
	}
	g.addServices(stable, canary)
	g.addService("three-pods", g.endpoint("first"), g.endpoint("second"), g.endpoint("third"))
	g.addService("empty")
	for _, row := range rows {
		for weight, side := range map[string]string{"0": stable, "100": canary} {
			row.annotations["canary-weight"] = weight
			g.putPair(row.name+"."+side, stable, canary, row.annotations)
		}
	}
	g.putPair("sizes.test", "three-pods", canary, objects.Annotations{"canary-weight": "60"})
	g.putPair("total.test", stable, canary, objects.Annotations{"canary-weight": "100", "canary-weight-total": "1000"})
	g.putPair("small-total.test", stable, canary, objects.Annotations{"canary-weight": "10", "canary-weight-total": "20"})
	g.putPair("empty-canary.test", stable, "empty", objects.Annotations{"canary-weight": "100", "canary-by-header": "X-Try"})
	g.putPair("empty-stable.test", "empty", canary, objects.Annotations{"canary-by-header": "X-Try"})
	g.sync()

	for _, row := range rows {
		for _, side := range []string{stable, canary} {
			url := "http://" + row.name + "." + side
			g.expect(url, side)
			for headers, want := range row.want {
				if want == next {
					want = side
				}
				g.expect(url, want, strings.Split(headers, "|")...)
			}
		}
	}
	g.expectShare("http://sizes.test", canary, 0.6)
	g.expectShare("http://total.test", canary, 0.1)
	g.expectShare("http://small-total.test", canary, 0.1)
	g.expect("http://empty-canary.test", stable)
	g.expect("http://empty-canary.test", stable, "X-Try: always")
	g.expect("http://empty-stable.test", canary, "X-Try: always")
}

func TestIngressCanariesJoinInAnyOrder(t *testing.T) {
	rig.Parallel(t)
	g := newIngressRig(t)
	const host, url = "order.test", "http://order.test"
	all := objects.Annotations{"canary-weight": "100"}
	g.addServices("stable", "first", "second")
	// The older has the later name.
	g.put(canaryIngress("older", all, objects.Whole(host, "first")))
	g.sync()
	g.expect(url, "404")

	g.put(objects.Ingress("main", nil, objects.Whole(host, "stable"), objects.Path{Host: host, Type: objects.Prefix, Path: "/other", To: "stable"}))
	g.sync()
	g.expect(url, "first")
	g.expect(url+"/other", "stable")

	g.putNextSecond(canaryIngress("a-younger", all, objects.Whole(host, "second")))
	g.sync()
	g.expect(url, "first")
	g.awaitEvent("Ingress", "a-younger", g.namespace+"/older")

	g.delete("older")
	g.await(url, "second")
	g.delete("main")
	g.await(url, "404")
}

// routeOf returns a host's route on the cleartext service.
func routeOf(status admin.Status, host string) admin.Route {
	for _, route := range status.Services[0].L7.Routes {
		if route.Host == host {
			return route
		}
	}
	return admin.Route{}
}

func TestIngressACanaryWeightIsSteppedUnderLoad(t *testing.T) {
	rig.Parallel(t)
	g := newIngressRig(t)
	const host, url = "shop.test", "http://shop.test"
	g.addService("stable", g.endpoint("first"), g.endpoint("second"))
	g.addServices("canary")
	g.put(objects.Ingress("shop", nil, objects.Whole(host, "stable")), canaryIngress("shop-next", objects.Annotations{"canary-weight": "5"}, objects.Whole(host, "canary")))
	g.sync()

	g.underLoad(func() {
		for _, weight := range []int{0, 10, 50, 100} {
			g.kubectl("", "annotate", "--overwrite", "ingress", "shop-next", fmt.Sprint("nginx.ingress.kubernetes.io/canary-weight=", weight))
			written := time.Now()
			eventually.Succeeds(t, rig.Patience, func() error {
				if got := routeOf(g.Status(), host).Canary; got == nil || got.EffectiveWeight != weight || got.WeightTotal != 100 {
					return fmt.Errorf("the status has the canary %+v, want the weight %d", got, weight)
				}
				return nil
			})
			t.Logf("weight %d was in force %v after kubectl ended", weight, rig.Round(time.Since(written)))
			g.expectShare(url, "canary", float64(weight)/100)
			if weight == 50 {
				g.expectOrigins(host)
			}
		}
		g.kubectl("", "patch", "endpointslice", "stable-slice", "--type=merge", "--patch", `{"endpoints": []}`)
		g.sync()
		g.expectShare(url, "canary", 1)
	}, url)
}

// expectOrigins checks both forms of `lbd status`, at a weight of 50.
func (g *ingressRig) expectOrigins(host string) {
	g.T.Helper()
	main, canary := g.namespace+"/shop", g.namespace+"/shop-next"
	status := g.PrintedStatus()
	if got := routeOf(status, host); got.Source != admin.FromIngress || got.Ingress != main || got.Canary.Ingress != canary {
		g.T.Errorf("the status has the route %+v with the canary %+v", got, got.Canary)
	}
	if got := routeOf(status, fileHost); got.Source != admin.FromFile || got.Ingress != "" {
		g.T.Errorf("the status has the file's route as %+v", got)
	}
	text := g.MustRun("status")
	if !slices.ContainsFunc(strings.Split(text, "\n"), func(line string) bool { return rig.ContainsAll(line, host, main, "50/100") }) {
		g.T.Errorf("no line of `lbd status` has the route's origin and weight:\n%s", text)
	}
}
