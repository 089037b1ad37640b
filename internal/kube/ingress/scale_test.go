package ingress

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

func numbered(format string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprintf(format, i+1)
	}
	return all
}

// manyPorts gives the Service "a" and its slice n ports.
func (c *cluster) manyPorts(n int) {
	service, slice := c.Services[0], c.slice("a", 80, "10.0.0.1")
	for i, name := range numbered("p%d", n) {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: name, Port: int32(1001 + i)})
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &name, Port: new(int32(1001 + i))})
	}
}

// BenchmarkGrowth translates each kind of input at two sizes. The time should grow as the size does.
func BenchmarkGrowth(b *testing.B) {
	for name, build := range map[string]func(c *cluster, n int){
		"hosts": func(c *cluster, n int) { c.ingress("web", append(numbered("h%d.test/ Prefix a", n), "default a")...) },
		"paths": func(c *cluster, n int) { c.ingress("web", numbered("h/%d Prefix a", n)...) },
		"patterns": func(c *cluster, n int) {
			c.ingress("web", append(numbered("h/%d/(.*) Prefix a", n), "use-regex=true")...)
		},
		"long pattern": func(c *cluster, n int) {
			c.ingress("web", "h/("+strings.Join(numbered("x%d.", n), "|")+") Prefix a", "use-regex=true")
		},
		"annotations": func(c *cluster, n int) { c.ingress("web", append(numbered("a%d=x", n), "h/ Prefix a")...) },
		"ranges": func(c *cluster, n int) {
			c.ingress("web", "h/ Prefix a", "allowlist-source-range="+strings.Join(numbered("fd00::%x", n), ","))
		},
		"conflicts": func(c *cluster, n int) {
			for _, name := range numbered("web%d", n) {
				c.ingress(name, "h/ Prefix a")
			}
		},
		"ports": func(c *cluster, n int) {
			c.manyPorts(n)
			c.ingress("web", numbered("h/%[1]d Prefix a:p%[1]d", n)...)
		},
		"missing ports": func(c *cluster, n int) {
			c.manyPorts(n)
			c.ingress("web", numbered("h/%[1]d Prefix a:q%[1]d", n)...)
		},
		"shared certificate": func(c *cluster, n int) {
			hosts := numbered("h%d.test", n)
			c.secret(b, "all", hosts...)
			for _, host := range hosts {
				withTLS(c.ingress(host, host+"/ Prefix a"), "all")
			}
		},
		"shared certificate, no hosts": func(c *cluster, n int) {
			c.secret(b, "all", numbered("h%d.test", n)...)
			for _, name := range numbered("web%d", n) {
				withTLS(c.ingress(name, "/"+name+" Prefix a"), "all")
			}
		},
	} {
		for _, n := range []int{300, 3000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				c := new(cluster).services("a")
				build(c, n)
				for b.Loop() {
					if len(routesOf(c.translate())) == 0 {
						b.Fatal("no routes")
					}
				}
			})
		}
	}
}
