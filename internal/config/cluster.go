package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// DefaultControllerName is the default of kubernetes.gateways.controllerName.
const DefaultControllerName = "github.com/lbd/lbd"

// HasClusterServices reports whether Gateways or LoadBalancer Services add services to those of the file.
func (c *Config) HasClusterServices() bool {
	return c.Kubernetes != nil && (c.Kubernetes.Gateways != nil || c.Kubernetes.LoadBalancers != nil)
}

// Scope says which of the cluster's objects the file asks lbd to serve.
func (c *Config) Scope() model.Scope {
	scope := model.Scope{Classes: c.IngressClasses()}
	if k := c.Kubernetes; k != nil {
		scope.Gateways, scope.LoadBalancers = k.Gateways, k.LoadBalancers
	}
	return scope
}

// ExpectedAddresses returns an address of each range of kubernetes.addresses.
func (c *Config) ExpectedAddresses() (addresses []netip.Addr) {
	if c.Kubernetes != nil {
		for _, r := range c.Kubernetes.Addresses {
			addresses = append(addresses, r.First)
		}
	}
	return addresses
}

// readClusterServices reads the keys of the kubernetes section that concern Gateways and LoadBalancer Services.
func (k *Kubernetes) readClusterServices(m *mapping) {
	k.Gateways, k.LoadBalancers = readGateways(m.get("gateways")), readLoadBalancers(m.get("loadBalancers"))
	addresses, vip, namespace := m.get("addresses"), m.get("vip"), m.get("leaseNamespace")
	if asksForClusterServices(m) {
		m.need("addresses", `Gateways and LoadBalancer Services take their addresses from it, so add it, as in "addresses: [10.0.0.200-10.0.0.250]"`)
		k.Addresses, k.VIP = readAddressRanges(addresses), enum(vip, []l4.VIP{l4.VIPLocal, l4.VIPRouted})
		k.LeaseNamespace = readNamespace(namespace, defaultLeaseNamespace)
	} else if unused := addresses.or(vip).or(namespace); unused.present() {
		unused.errorf(`is only for Gateways and LoadBalancer Services; add "gateways: {}" or "loadBalancers: {}" beside it, or remove it`)
	}
}

// checkSync reports the settings of the kubernetes section that node.sync rules out.
func (k *Kubernetes) checkSync(m *mapping, sync *Sync) {
	if k == nil || sync == nil {
		return
	}
	if k.VIP == l4.VIPRouted {
		m.get("vip").errorf("the nat flows of Services and Gateways cannot move between routed nodes: replies to a shared source could reach any node, " +
			"and those to a node's own address end with it; use vip: local, or remove node.sync")
	}
	for _, node := range append([]netip.AddrPort{sync.Listen}, sync.Peers...) {
		if slices.ContainsFunc(k.Addresses, func(r model.AddressRange) bool { return r.Contains(node.Addr()) }) {
			m.get("addresses").errorf("includes %v, which node.sync takes for one node's own address; list only spare addresses", node.Addr())
			return
		}
	}
}

// asksForClusterServices reports whether the kubernetes section has the key gateways or loadBalancers, correctly spelt or not.
func asksForClusterServices(m *mapping) bool {
	return m.mentions("gateways") || m.mentions("loadBalancers")
}

func readGateways(v value) *model.Gateways {
	if !v.present() {
		return nil
	}
	m := v.featureSection()
	defer m.close()

	name, _ := parsed(m.get("controllerName"), parseControllerName)
	return &model.Gateways{ControllerName: cmp.Or(name, DefaultControllerName)}
}

func readLoadBalancers(v value) *model.LoadBalancers {
	if !v.present() {
		return nil
	}
	m := v.featureSection()
	defer m.close()

	class, _ := parsed(m.get("class"), func(s string) (string, error) {
		if len(validation.IsQualifiedName(s)) > 0 {
			return "", errors.New("cannot name a class; write the Services' loadBalancerClass, as in lbd or example.com/lbd")
		}
		return s, nil
	})
	return &model.LoadBalancers{Class: class, NodePorts: m.get("nodePorts").boolean()}
}

// featureSection is [value.section] with advice for a key that is written as a switch, as in "gateways: true".
func (v value) featureSection() *mapping {
	if v.single() {
		v.errorf("has keys; write {} to turn it on with the defaults, or remove it to turn it off")
		v.node = nil
	}
	return v.section()
}

// controllerPath matches the characters that Gateway API allows after the domain of a controller's name.
var controllerPath = regexp.MustCompile(`^[[:alnum:]/._~%!$&'()*+,;=:-]+$`)

func parseControllerName(s string) (string, error) {
	domain, path, _ := strings.Cut(s, "/")
	if len(s) > validation.DNS1123SubdomainMaxLength || len(validation.IsDNS1123Subdomain(domain)) > 0 || !controllerPath.MatchString(path) {
		return "", errors.New("cannot name a controller; write the GatewayClass's controllerName, which is a lower-case domain and a path, as in example.com/lbd")
	}
	return s, nil
}

func readAddressRanges(v value) (ranges []model.AddressRange) {
	v.needItems("range, as in [10.0.0.200-10.0.0.250]")
	if n := v.length(); n > limit.Frontends {
		v.errorf("has %d entries; list at most %d, and join neighbours into ranges", n, limit.Frontends)
		return nil
	}
	var places []value
	for item := range v.oneOrMore() {
		next, ok := parsed(item, parseAddressRange)
		if !ok {
			continue
		}
		if i := slices.IndexFunc(ranges, next.Overlaps); i >= 0 {
			item.errorf("overlaps %s; join the two, or make one of them smaller", places[i].where())
			continue
		}
		ranges, places = append(ranges, next), append(places, item)
	}
	return ranges
}

// unusableRanges holds the addresses that [parseAddr] refuses or that no client can connect to.
var unusableRanges = []struct {
	prefix netip.Prefix
	name   string
}{
	{netip.MustParsePrefix("0.0.0.0/32"), "the wildcard address"},
	{netip.MustParsePrefix("::/128"), "the wildcard address"},
	{netip.MustParsePrefix("224.0.0.0/4"), "multicast addresses"},
	{netip.MustParsePrefix("ff00::/8"), "multicast addresses"},
	{netip.MustParsePrefix("255.255.255.255/32"), "the broadcast address"},
	{netip.MustParsePrefix("fe80::/10"), "link-local addresses"},
	{netip.MustParsePrefix("::ffff:0:0/96"), "IPv4-mapped addresses"},
}

// parseAddressRange parses "10.0.0.200-10.0.0.250", "10.0.0.200-250", a network or a single address.
func parseAddressRange(s string) (r model.AddressRange, err error) {
	switch {
	case strings.ContainsAny(s, ",;\n"):
		return r, errors.New("holds several entries; write them as a list, as in [10.0.0.200-10.0.0.250, 10.0.1.0/28]")
	case strings.Contains(s, "/"):
		r, err = parseNetworkRange(s)
	default:
		r, err = parseBounds(s)
	}
	if err != nil {
		return r, err
	}
	for _, unusable := range unusableRanges {
		if r.Overlaps(model.RangeOf(unusable.prefix)) {
			return r, fmt.Errorf("includes %s; use spare unicast addresses", unusable.name)
		}
	}
	return r, nil
}

var errNoRange = errors.New("is not a range, a network or an IP address; write it as in 10.0.0.200-10.0.0.250, 10.0.1.0/28 or fd00::200")

func parseNetworkRange(s string) (model.AddressRange, error) {
	if _, err := netip.ParsePrefix(s); err != nil {
		return model.AddressRange{}, errNoRange
	}
	prefix, err := parsePrefix(s)
	return model.RangeOf(prefix), err
}

func parseBounds(s string) (model.AddressRange, error) {
	firstText, lastText, isRange := strings.Cut(s, "-")
	firstText, lastText = strings.TrimSpace(firstText), strings.TrimSpace(lastText)
	if !isRange {
		lastText = firstText
	} else if !strings.ContainsAny(lastText, ".:") {
		lastText = firstText[:strings.LastIndex(firstText, ".")+1] + lastText
	}
	first, firstErr := netip.ParseAddr(firstText)
	last, lastErr := netip.ParseAddr(lastText)
	switch r := (model.AddressRange{First: first.Unmap(), Last: last.Unmap()}); {
	case firstErr != nil, lastErr != nil, first.Zone()+last.Zone() != "":
		return r, errNoRange
	case r.First.Is4() != r.Last.Is4():
		return r, errors.New("mixes IPv4 and IPv6; give each family a range of its own")
	case r.Last.Less(r.First):
		return r, fmt.Errorf("runs backwards; write %v-%v", r.Last, r.First)
	default:
		return r, nil
	}
}
