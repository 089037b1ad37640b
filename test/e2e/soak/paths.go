package soak

import (
	"crypto/tls"
	"net"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/rig"
)

// The addresses and ports of the services that the rig has no names for.
const (
	ipipVIP    = "10.0.0.102"
	gatewayVIP = "10.0.1.1"

	filtersPort     = "7080"
	ingressPort     = "7081"
	acceptProxyPort = "7082"
	sniPort         = "7083"
)

// soakKind is what a path has besides its tier.
type soakKind int

const (
	soakPlain soakKind = iota
	soakUDP
	// soakAnnounced begins with a PROXY header, which names [announcedClient].
	soakAnnounced
	// soakBySNI is routed by its ClientHello, and the backend ends its TLS.
	soakBySNI
	soakFiltered
	// soakCluster takes a route of the cluster, to a pod. Such a route has no retry policy.
	soakCluster
)

// soakPath is a way through lbd.
type soakPath struct {
	name            string
	host            *lab.Host
	from, vip, port string
	tier            rig.Tier
	kind            soakKind
	// tls is nil for cleartext.
	tls *tls.Config
}

func (s *soak) paths() []soakPath {
	const web, l4, l7 = rig.WebPort, rig.TierL4, rig.TierL7
	v6 := rig.IPv6Of
	return []soakPath{
		{"l7", s.Client, rig.ClientIP, rig.VIP, web, l7, soakPlain, nil},
		{"tls6", s.Client, v6(rig.ClientIP), v6(rig.VIP), web, l7, soakPlain, s.trust},
		{"filters", s.Client, rig.ClientIP, rig.VIP, filtersPort, l7, soakFiltered, nil},
		{"ingress", s.Client, rig.ClientIP, rig.VIP, ingressPort, l7, soakCluster, nil},
		{"gateway", s.Client, rig.ClientIP, gatewayVIP, web, l7, soakCluster, nil},

		{"nat", s.Client, rig.L4ClientIP, rig.VIP, web, l4, soakPlain, nil},
		{"nat6", s.Client, v6(rig.L4ClientIP), v6(rig.VIP), web, l4, soakPlain, nil},
		{"dsr", s.Client, rig.L4ClientIP, rig.SecondVIP, web, l4, soakPlain, nil},
		{"dsr6", s.Client, v6(rig.L4ClientIP), v6(rig.SecondVIP), web, l4, soakPlain, nil},
		{"ipip", s.Client, rig.L4ClientIP, ipipVIP, web, l4, soakPlain, nil},
		{"ipip6", s.Client, v6(rig.L4ClientIP), v6(ipipVIP), web, l4, soakPlain, nil},
		{"proxied", s.Node, rig.NodeIP, rig.VIP, web, l4, soakPlain, nil},
		{"proxy-header", s.Client, rig.L4ClientIP, rig.VIP, acceptProxyPort, l4, soakAnnounced, nil},
		{"sni6", s.Client, v6(rig.L4ClientIP), v6(rig.VIP), sniPort, l4, soakBySNI, s.trust},

		{"udp-nat", s.Client, rig.L4ClientIP, rig.VIP, web, l4, soakUDP, nil},
		{"udp-dsr6", s.Client, v6(rig.L4ClientIP), v6(rig.SecondVIP), web, l4, soakUDP, nil},
		{"udp-ipip", s.Client, rig.L4ClientIP, ipipVIP, web, l4, soakUDP, nil},
		{"udp-proxied", s.Node, rig.NodeIP, rig.VIP, web, l4, soakUDP, nil},
	}
}

func (p soakPath) address() string { return net.JoinHostPort(p.vip, p.port) }

// throughProcess is false for the paths that the kernel forwards.
func (p soakPath) throughProcess() bool {
	return p.tier == rig.TierL7 || p.from == rig.NodeIP || p.kind == soakAnnounced || p.kind == soakBySNI
}
