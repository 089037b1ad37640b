package config

import (
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	defaultMaxFlows        = 1 << 20
	defaultShutdownTimeout = 30 * time.Second
	defaultHandoverTimeout = 24 * time.Hour
	// minHandoverTimeout rules out 0s, which a user might take for "no limit", as it means that in other settings.
	minHandoverTimeout = 100 * time.Millisecond
)

var defaultMetrics = netip.MustParseAddrPort("127.0.0.1:9180")

func readNode(v value) Node {
	m := v.mapping()
	defer m.close()

	node := Node{
		Interfaces:        readInterfaces(m.get("interfaces")),
		Hook:              enum(m.get("hook"), []l4.Hook{l4.HookAuto, l4.HookXDP, l4.HookTC, l4.HookUserspace}),
		Dirs:              readDirs(m),
		Metrics:           defaultMetrics,
		MaxFlows:          m.get("maxFlows").integer(defaultMaxFlows, limit.MinFlows, limit.MaxFlows),
		NATPorts:          readNATPorts(m.get("natPorts")),
		ShutdownTimeout:   m.get("shutdownTimeout").duration(defaultShutdownTimeout, 0, forever),
		HandoverTimeout:   m.get("handoverTimeout").duration(defaultHandoverTimeout, minHandoverTimeout, forever),
		ClientMemoryBytes: m.get("clientMemoryBytes").integer(limit.DefaultClientMemory, limit.MinClientMemory, limit.MaxClientMemory),
		BodyFileBytes:     m.get("bodyFileBytes").byteCount(limit.DefaultBodyFileBytes, 1),
	}
	if metrics, ok := parsed(m.get("metrics"), parseAddrPort); ok {
		node.Metrics = metrics
	}
	node.Sync = readSync(m.get("sync"), node)
	if node.Hook != l4.HookUserspace && strings.HasPrefix(node.StateDir+"/", node.PinDir+"/") {
		m.errorf("stateDir is within pinDir, whose bpffs holds no ordinary files; give each its own folder")
	}
	return node
}

// interfaceSyntax is the kernel's rule for a device's name, apart from the length.
var interfaceSyntax = regexp.MustCompile(`^[^/:,\s\x00]+$`)

func readInterfaces(v value) []string {
	const maxBytes = 15 // IFNAMSIZ, less the NUL

	var names []string
	taken := unique[string]{}
	for item := range v.oneOrMore() {
		switch name, ok := item.scalar(); {
		case !ok:
		case len(name) > maxBytes, !interfaceSyntax.MatchString(name):
			item.errorf(`%s cannot name an interface; list each as "ip link" shows it, as in [eth0, eth1]`, quote(name))
		case taken.add(name, item, quote(name)):
			names = append(names, name)
		}
	}
	if len(names) > limit.Interfaces {
		v.errorf("has %d interfaces; list at most %d", len(names), limit.Interfaces)
	}
	return names
}

func readNATPorts(v value) (ranges []l4.PortRange) {
	var rangeOf [math.MaxUint16 + 1]l4.PortRange // It is zero for a port that no range has yet.
	for item := range v.oneOrMore() {
		next, ok := parsed(item, parsePortRange)
		if !ok {
			continue
		}
		ports := rangeOf[next.First : int(next.Last)+1]
		if i := slices.IndexFunc(ports, func(r l4.PortRange) bool { return r != l4.PortRange{} }); i >= 0 {
			item.errorf("overlaps %d-%d; join the two ranges", ports[i].First, ports[i].Last)
			continue
		}
		for i := range ports {
			ports[i] = next
		}
		ranges = append(ranges, next)
	}
	return ranges
}
