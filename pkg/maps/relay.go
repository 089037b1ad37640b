package maps

import (
	"fmt"
	"net/netip"
	"sync/atomic"
	"syscall"

	"github.com/cilium/ebpf"

	"github.com/lbd/lbd/internal/descriptor"
)

// SetRelay sets the relay socket of a Listener that [Maps.Apply] has written. That is the socket of lbd's proxy,
// which receives the Listener's traffic from the node's own stack: connections made on the node, diverted
// connections, and flows with PathRelay. It must be a plain TCP listener or a UDP socket, of the listener's family.
func (m *Maps) SetRelay(listener Listener, socket syscall.Conn) error {
	m.mu.Lock()
	defer m.mu.Unlock()

	f := m.frontends[listener]
	if f == nil {
		return fmt.Errorf("steer %v: no such frontend", listener.Address)
	}
	err := descriptor.With(socket, func(fd int) error { return m.objects.Relays.Put(uint32(f.id), uint64(fd)) })
	if err != nil {
		return fmt.Errorf("steer %v: %w", listener.Address, err)
	}
	return nil
}

// ClearRelay undoes [Maps.SetRelay], as closing the socket would. The socket keeps
// its queue, and the handshakes that are under way.
func (m *Maps) ClearRelay(listener Listener) error {
	m.mu.Lock()
	defer m.mu.Unlock()

	f := m.frontends[listener]
	if f == nil {
		return fmt.Errorf("stop steering %v: no such frontend", listener.Address)
	}
	if err := m.objects.Relays.Delete(uint32(f.id)); err != nil {
		return fmt.Errorf("stop steering %v: %w", listener.Address, err)
	}
	return nil
}

// HandOver returns the backend that the data path chose for a client of the relay socket, or false if it
// chose none. For TCP it also deletes the flow, so the caller must count that connection from then on.
func (m *Maps) HandOver(listener Listener, client netip.AddrPort) (netip.AddrPort, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()

	f := m.frontends[listener]
	if f == nil || *m.flowless(f.id) {
		return netip.AddrPort{}, false
	}
	key := bpfFlowKey{Client: encodeAddr(client.Addr()), ClientPort: swapPort(client.Port()), Frontend: f.id}
	id, err := m.objects.LbdHandOver.Run(&ebpf.RunOptions{Context: key})
	var record bpfTarget
	if err != nil || id == 0 || m.objects.Targets.Lookup(id, &record) != nil {
		return netip.AddrPort{}, false
	}
	return record.key().Backend, true
}

// SetRelayed sets how many proxied connections a target has, which least-conn adds to its flows.
func (m *Maps) SetRelayed(key TargetKey, connections int) {
	m.loadMu.Lock()
	defer m.loadMu.Unlock()
	if t := m.targets[key]; t != nil {
		atomic.StoreUint32(&m.mmapped.loads[t.id].Relayed, uint32(connections))
	}
}
