package maps

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/limit"
)

// hopTable gives each distinct next hop an id. A record never changes while it is in use, so no packet
// can see half of a new MAC address.
type hopTable struct {
	byRecord map[bpfHop]uint16
	ids      idPool
}

// Hops and routes are bounded so that an old set and a new one fit side by side,
// with room for the hop of every target, link and listen address.
const (
	maxRouteHops = int(bpfLimitMAX_HOPS)/2 - int(bpfLimitMAX_TARGETS) - int(bpfLimitMAX_LINKS) - limit.Frontends
	maxRoutes    = int(bpfLimitMAX_ROUTES)/2 - limit.Frontends
)

func (m *Maps) hopID(hop Hop) (uint16, error) {
	if hop == (Hop{}) {
		return 0, nil
	}
	record := hop.encode()
	if id, ok := m.hops.byRecord[record]; ok {
		return id, nil
	}
	if len(m.hops.ids.used) >= int(bpfLimitMAX_HOPS) {
		return 0, errors.New("the table of next hops is full")
	}
	id := m.hops.ids.take()
	if err := m.objects.Hops.Put(uint32(id), record); err != nil {
		return 0, err
	}
	m.hops.byRecord[record] = id
	return id, nil
}

// hopsInUse returns the hop ids that a target, a route or a link refers to. Flows cache hop ids too, but look
// them up again after the routes change.
func (m *Maps) hopsInUse() map[uint16]bool {
	used := map[uint16]bool{0: true}
	for _, t := range m.targets {
		used[t.record.Hop] = true
	}
	for _, id := range m.routes {
		used[uint16(id)] = true
	}
	for _, link := range m.node.Links {
		used[link.Hop] = true
	}
	return used
}

// freeHops frees the unused hop ids. It does not rewind the allocator, so that a freed id is reused as late as possible.
func (m *Maps) freeHops() {
	m.hops.ids.used = m.hopsInUse()
	for record, id := range m.hops.byRecord {
		if !m.hops.ids.used[id] {
			delete(m.hops.byRecord, record)
		}
	}
}

// encodeRoutes converts routes to trie entries. A route whose next hop does not fit in the hops map gets no hop, and if
// there are too many routes, all are left out. The kernel then routes the affected replies, which is slower but correct.
func (m *Maps) encodeRoutes(routes []Route) (map[bpfPrefix]uint32, error) {
	encoded := map[bpfPrefix]uint32{}
	if len(routes) > maxRoutes {
		return encoded, nil
	}
	// The widest routes, which serve the most clients, get their hops first.
	routes = slices.SortedStableFunc(slices.Values(routes), func(a, b Route) int {
		return cmp.Compare(a.Prefix.Bits(), b.Prefix.Bits())
	})
	hops := map[Hop]bool{}
	for _, route := range routes {
		if !hops[route.Hop] && len(hops) == maxRouteHops {
			route.Hop = Hop{}
		} else {
			hops[route.Hop] = true
		}
		id, err := m.hopID(route.Hop)
		if err != nil {
			return nil, err
		}
		encoded[encodePrefix(route.Prefix)] = uint32(id)
	}
	return encoded, nil
}

func (m *Maps) setRoutes(config Config) error {
	want, err := m.encodeRoutes(config.Routes)
	if err != nil {
		return err
	}
	for addr, hop := range config.ListenVLANs {
		id, err := m.hopID(hop)
		if err != nil {
			return err
		}
		key := encodePrefix(netip.PrefixFrom(addr, addr.BitLen()))
		key.Kind = bpfPrefixKindPREFIX_LISTEN
		want[key] = uint32(id)
	}
	node, err := m.encodeLinks(config.Links)
	if err != nil {
		return err
	}

	for key, id := range want {
		if old, ok := m.routes[key]; ok && old == id {
			continue
		}
		m.routesMoved = true
		if err := m.objects.Routes.Put(key, id); err != nil {
			return err
		}
		m.routes[key] = id
	}
	for key := range m.routes {
		if _, ok := want[key]; ok {
			continue
		}
		m.routesMoved = true
		if err := m.objects.Routes.Delete(key); err != nil {
			return err
		}
		delete(m.routes, key)
	}

	if !m.routesMoved && node == m.node {
		return nil
	}
	if node.Links != m.node.Links {
		m.invalidateHostPorts()
	}
	node.RouteEpoch = uint32(max(uint16(node.RouteEpoch+1), 1)) // a new flow holds epoch 0
	if err := m.objects.Node.Put(singleKey, node); err != nil {
		return err
	}
	m.node, m.routesMoved = node, false
	return nil
}

// encodeLinks returns the record that lists the attached interfaces. An interface that is already
// listed keeps its position, because flows refer to interfaces by their position in the list.
func (m *Maps) encodeLinks(links []Hop) (bpfNode, error) {
	node := bpfNode{RouteEpoch: m.node.RouteEpoch}
	places := make([]Hop, len(node.Links))

	var unplaced []Hop
	for _, link := range links {
		if i := m.placeOf(link.SourceMAC); i >= 0 && places[i] == (Hop{}) {
			places[i] = link
		} else {
			unplaced = append(unplaced, link)
		}
	}
	for _, link := range unplaced {
		places[slices.Index(places, Hop{})] = link
	}

	for i, link := range places {
		id, err := m.hopID(link)
		if err != nil {
			return node, err
		}
		if id != 0 {
			node.Links[i].Mac, node.Links[i].Hop = link.SourceMAC, id
			node.LinkCount = uint32(i + 1)
		}
	}
	return node, nil
}

func (m *Maps) placeOf(mac [6]byte) int {
	for i, link := range m.node.Links {
		if link.Hop != 0 && link.Mac == mac {
			return i
		}
	}
	return -1
}
