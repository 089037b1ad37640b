package soak

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// soakSettings is what reloads change.
type soakSettings struct {
	// spare is the weight of the last backend, which gets no faults. -1 removes it.
	spare int
	// canary is the percentage of L7 requests that reach their backend by HTTP/1.1, or over TLS.
	canary        int
	balance       l4.Balance
	perConnection bool
}

var firstSoakSettings = soakSettings{spare: 1, canary: 50, balance: l4.Maglev}

func randomSoakSettings(random *rand.Rand) soakSettings {
	balances := []l4.Balance{l4.Maglev, l4.LeastConn, l4.LeastLoad}
	return soakSettings{random.IntN(5) - 1, 20 + random.IntN(61), balances[random.IntN(len(balances))], random.IntN(3) == 0}
}

// udpIdleTimeout is short, since the check for leaks has to wait for it.
const udpIdleTimeout = 8 * time.Second

func (c soakSettings) yaml(members []rig.Member) string {
	return "services:\n" +
		c.familyServices("h2", "http1", func(ip string) string { return ip }, "") + c.familyServices("ipv6", "tls", rig.IPv6Of, rig.ProxyTLS) +
		c.udpServices() + c.prefaceServices() + c.filtersService() + ingressService +
		"pools:\n" + c.pools(members) + authPool
}

// familyServices returns the TCP services that each address family has.
func (c soakSettings) familyServices(pool, canary string, in func(ip string) string, tls string) string {
	l7Balance, client := "request", netip.MustParseAddr(in(rig.ClientIP))
	if c.perConnection {
		l7Balance = "connection"
	}
	listen := func(vip string) string { return net.JoinHostPort(in(vip), rig.WebPort) }
	return fmt.Sprintf(`  - name: both-%[1]s
    listen: %[2]q
    pool: %[1]s
    balance: %[4]s
    l7:
      select: {sources: [%[5]q]}
      balance: %[6]s
      goaway: {chance: 0.005}
      routes:
        - {pathPrefix: /retry, canary: {pool: %[10]s, weight: %[7]d}, retry: {attempts: %[8]d}}
        - {pathPrefix: /once, canary: {pool: %[10]s, weight: %[7]d}}
      %[9]s
  - {name: dsr-%[1]s, listen: %[3]q, pool: %[1]s, forward: dsr, balance: %[4]s}
  - {name: ipip-%[1]s, listen: %[11]q, pool: %[1]s, forward: ipip, balance: %[4]s}
`, pool, listen(rig.VIP), listen(rig.SecondVIP), c.balance,
		netip.PrefixFrom(client, client.BitLen()), l7Balance, c.canary, soakAttempts, tls, canary, listen(ipipVIP))
}

func (c soakSettings) udpServices() string {
	service := func(forward l4.Forward, vip, pool string) string {
		return fmt.Sprintf("  - {name: udp-%s, protocol: udp, listen: %q, pool: %s, forward: %[1]s, balance: %[4]s, idleTimeout: %[5]v}\n",
			forward, net.JoinHostPort(vip, rig.WebPort), pool, c.balance, udpIdleTimeout)
	}
	return service(l4.NAT, rig.VIP, "http1") + service(l4.DSR, rig.IPv6Of(rig.SecondVIP), "ipv6") + service(l4.IPIP, ipipVIP, "http1")
}

func (c soakSettings) prefaceServices() string {
	return fmt.Sprintf(`  - {name: proxy-header, listen: %[2]q, pool: announced, acceptProxy: [%[3]s], balance: %[1]s}
  - {name: sni, listen: %[4]q, sni: [{host: %[5]s, pool: tls}], balance: %[1]s}
`, c.balance, net.JoinHostPort(rig.VIP, acceptProxyPort), rig.L4ClientIP, net.JoinHostPort(rig.IPv6Of(rig.VIP), sniPort), rig.ProxyName)
}

// pools returns those that have the backends. The budget is to deny nothing: a freeze makes many retries at once.
func (c soakSettings) pools(members []rig.Member) string {
	members = slices.Clone(members)
	if members[len(members)-1].Weight = c.spare; c.spare < 0 {
		members = members[:len(members)-1]
	}
	twins := slices.Clone(members)
	for i := range twins {
		twins[i].IP = rig.IPv6Of(twins[i].IP)
	}
	const budget = "retryConstraint: {minRetryRate: {count: 1000}}"
	pool := func(name, port string, members []rig.Member, keys ...string) string {
		health := fmt.Sprintf("health: {path: /readyz, interval: %v, downAfter: %v}", rig.ProbeInterval, rig.DownAfter)
		return rig.Config{Port: port, Pool: append(keys, health)}.PoolYAML(name, members)
	}
	return pool("h2", rig.WebPort, members, "protocol: h2", budget) + pool("http1", rig.WebPort, members, "protocol: http1", budget) +
		pool("ipv6", rig.WebPort, twins, "protocol: h2", budget) +
		pool("tls", soakTLSPort, twins, "tls: {caFile: lbd.crt, serverName: "+rig.ProxyName+"}", budget) +
		pool("announced", soakProxyPort, members, "proxyProtocol: v2")
}

// backendPools names the pools that [soakSettings.pools] returns.
var backendPools = []string{"h2", "http1", "ipv6", "tls", "announced"}
