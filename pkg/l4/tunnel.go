package l4

import (
	"net/netip"

	"github.com/lbd/lbd/pkg/maps"
)

// resetInTunnel sends a flow's backend a reset in the client's name.
func (k *kernel) resetInTunnel(n *network, flow maps.Flow) error {
	backend := flow.Target.Backend.Addr()
	return k.sender.ResetInside(n.pathTo(backend, netip.Addr{}).Source, backend,
		flow.Client, flow.Target.Address, flow.BackendExpects, flow.ClientExpects)
}
