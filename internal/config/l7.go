package config

import (
	"cmp"
	"net/netip"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l7"
)

// readL7 reads a service's l7 key, and returns nil without one.
func readL7(v value, routes routeReader) *L7 {
	if !v.present() {
		return nil
	}
	m := v.section()
	defer m.close()

	m.refuse("ingress")
	m.get("moveWatches").stayOff()
	return &L7{
		Select:    readSelect(m.get("select")),
		TLS:       readServerTLS(m.get("tls")),
		Balance:   enum(m.get("balance"), []l7.Balance{l7.PerRequest, l7.PerConnection}),
		GoAway:    readGoAway(m.get("goaway")),
		Limits:    readLimits(m.get("limits")),
		AccessLog: m.get("accessLog").boolean(),
		Routes:    routes.readAll(m.get("routes")),
	}
}

func readSelect(v value) Select {
	m := v.section()
	defer m.close()

	var s Select
	sources := m.get("sources")
	sources.needItems("network, or remove the key to select any client")
	taken := unique[netip.Prefix]{}
	for _, item := range sources.oneOrMore() {
		if prefix, ok := parsed(item, parsePrefix); ok && taken.add(prefix, item, prefix.String()) {
			s.Sources = append(s.Sources, prefix)
		}
	}
	if len(s.Sources) > limit.DivertSources {
		sources.errorf("has %d networks; list at most %d", len(s.Sources), limit.DivertSources)
	}
	s.Percent = m.get("percent").integer(100, 0, 100)
	return s
}

func readGoAway(v value) l7.GoAway {
	m := v.section()
	defer m.close()

	m.get("rebalance").stayOff()
	return l7.GoAway{
		Chance: m.get("chance").fraction(limit.GoAwayChance),
		MaxAge: m.get("maxAge").duration(0, 0, forever),
	}
}

func readLimits(v value) l7.Limits {
	m := v.section()
	defer m.close()

	const keepNone = -1 // to pkg/l7, zero means the default
	return l7.Limits{
		HeaderBytes: m.get("headerBytes").integer(limit.DefaultHeaderBytes, limit.MinHeaderBytes, limit.MaxHeaderBytes),
		Streams:     m.get("streams").integer(limit.DefaultStreams, 1, limit.MaxStreams),
		ReplayBytes: cmp.Or(m.get("replayBytes").integer(limit.DefaultReplayBytes, 0, limit.MaxReplayBytes), keepNone),
	}
}
