package config

import (
	"strings"

	"github.com/lbd/lbd/pkg/l7"
)

// match is what a route asks of a request. A prefix has no slash at its end, so
// the zero value matches everything.
type match struct {
	host, path string
	exact      bool
}

func matchOf(route l7.Route) match {
	if route.Path != "" {
		return match{host: route.Host, path: route.Path, exact: true}
	}
	return match{host: route.Host, path: strings.TrimSuffix(route.PathPrefix, "/")}
}

// wider returns each match that takes all the requests that m does, m among them.
func (m match) wider() []match {
	hosts := []string{m.host, ""}
	if _, domain, ok := strings.Cut(m.host, "."); ok {
		hosts = append(hosts, "*."+domain)
	}
	var all []match
	for _, host := range hosts {
		all = append(all, match{host, m.path, m.exact}, match{host: host, path: m.path})
		for i, c := range m.path {
			if c == '/' {
				all = append(all, match{host: host, path: m.path[:i]})
			}
		}
	}
	return all
}

// earlierRoutes holds a service's routes so far.
type earlierRoutes map[match]value

// add reports a route that an earlier one leaves no request for.
func (e earlierRoutes) add(route l7.Route, v value) {
	own := matchOf(route)
	for _, m := range own.wider() {
		if earlier, ok := e[m]; ok {
			v.errorf("is never reached, since %s takes all that it matches; move it above that route, or remove it", earlier.where())
			return
		}
	}
	e[own] = v
}
