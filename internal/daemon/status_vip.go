package daemon

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// floats reports whether the node holds the service's addresses only at times.
func floats(s model.Service) bool { return s.VIP == l4.VIPExternal || s.VIP == l4.VIPRouted }

// heldAddresses returns those of all interfaces, unless no service floats.
func heldAddresses(services []model.Service) (map[netip.Addr]bool, error) {
	held := map[netip.Addr]bool{}
	if !slices.ContainsFunc(services, floats) {
		return held, nil
	}
	all, err := net.InterfaceAddrs()
	if err != nil {
		return nil, fmt.Errorf("read the node's addresses: %w", err)
	}
	for _, a := range all {
		if network, ok := a.(*net.IPNet); ok {
			addr, _ := netip.AddrFromSlice(network.IP)
			held[addr.Unmap()] = true
		}
	}
	return held, nil
}

// vipsOf returns each listen and source address of a service that floats, once.
func vipsOf(s model.Service, held map[netip.Addr]bool) []admin.VIP {
	if !floats(s) {
		return nil
	}
	var vips []admin.VIP
	add := func(addr netip.Addr) {
		vip := admin.VIP{Address: addr, Held: held[addr] || addr.IsLoopback()}
		if !addr.IsUnspecified() && !slices.Contains(vips, vip) {
			vips = append(vips, vip)
		}
	}
	for _, listen := range s.Listen {
		add(listen.Addr())
	}
	for _, source := range s.Sources {
		add(source)
	}
	return vips
}
