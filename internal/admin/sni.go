package admin

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// SNIPool is a pool that a service reaches by the TLS server name.
type SNIPool struct {
	Pool string `json:"pool"`
	// Hosts holds the server names that lead to the pool. It is empty if a reload has removed the pool's routes, and the
	// pool is listed only because it still has open connections.
	Hosts []string `json:"hosts"`
}

// RoutesBySNI reports whether a pool is among the service's SNI pools.
func (s Service) RoutesBySNI(pool string) bool {
	return slices.ContainsFunc(s.SNI, func(p SNIPool) bool { return p.Pool == pool })
}

// sniSections renders each of a service's SNI pools, and adds the pools' names to used.
func (p statusView) sniSections(service Service, used map[string]bool, now time.Time) (sections []string) {
	for _, sni := range service.SNI {
		pool, hosts := p.pools[sni.Pool], "sni "+strings.Join(sni.Hosts, " ")
		if len(sni.Hosts) == 0 {
			hosts = "no sni route any more"
		}
		used[pool.Name] = true
		heading := fmt.Sprintf("pool %s  %s  %s\n", pool.Name, hosts, pool.skewText())
		sections = append(sections, heading+warning(pool, "connections, so new ones are reset")+"\n"+table(p.backendsOf(service, pool), false, now))
	}
	return sections
}
