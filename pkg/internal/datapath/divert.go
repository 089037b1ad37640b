package datapath

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/lbd/lbd/internal/limit"
)

// Divert selects the TCP connections of a Frontend that go to the socket given to
// [Maps.SetRelay], and to no Target. They are refused while there is no such
// socket. A later Apply affects only later connections.
type Divert struct {
	// Sources holds at most 1,024 prefixes, one of which must cover the client.
	// If it is empty, any client will do.
	Sources []netip.Prefix
	// Percent is the share of those connections, from 0 to 100. It goes by a hash
	// of the client's address and port that is the same on every node, so raising
	// it only adds to the selection.
	Percent int
}

// Selects reports what the data path decides for a new connection from client.
// A nil Divert selects nothing.
func (d *Divert) Selects(client netip.AddrPort) bool {
	if d == nil {
		return false
	}
	addr := client.Addr().Unmap().WithZone("")
	// As is_selected in bpf/divert.h.
	hash := mix(hashAddr(addr, uint32(swapPort(client.Port()))), 0)
	return int(scale(hash, 100)) < d.Percent &&
		slices.ContainsFunc(d.prefixes(), func(p netip.Prefix) bool { return p.Contains(addr) })
}

var everyone = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}

func (d *Divert) prefixes() []netip.Prefix {
	if len(d.Sources) == 0 {
		return everyone
	}
	return d.Sources
}

func (d *Divert) check(listener Listener) error {
	switch {
	case d == nil:
		return nil
	case listener.UDP:
		return errors.New("only TCP connections can be diverted")
	case d.Percent < 0 || d.Percent > 100:
		return fmt.Errorf("the percent to divert is %d; it must be from 0 to 100", d.Percent)
	case len(d.Sources) > limit.DivertSources:
		return fmt.Errorf("%d prefixes to divert; at most %d fit", len(d.Sources), limit.DivertSources)
	}
	for _, source := range d.Sources {
		if !source.IsValid() || source.Addr().Is4In6() {
			return fmt.Errorf("cannot divert %v: give a plain IPv4 or IPv6 prefix", source)
		}
	}
	return nil
}

// setDivert swaps a whole selection in, so that a SYN meets the old one or the new
// one. A frontend that stops diverting keeps an empty one, which tells the data
// path that the host may still hold its connections.
func (m *Maps) setDivert(f *frontend, divert *Divert) error {
	var want Divert
	if divert != nil {
		want = Divert{slices.Clone(divert.prefixes()), divert.Percent}
	}
	if f.divert != nil && f.divert.Percent == want.Percent && slices.Equal(f.divert.Sources, want.Sources) {
		return nil
	}

	var current ebpf.MapID
	if err := absentIsFine(m.objects.Selections.Lookup(uint32(f.id), &current)); err != nil {
		return err
	}
	if divert != nil || current != 0 {
		if err := m.putSelection(f.id, want); err != nil {
			return err
		}
	}
	f.divert = &want
	return nil
}

func (m *Maps) putSelection(id uint16, divert Divert) error {
	selection, err := ebpf.NewMap(m.selection)
	if err != nil {
		return err
	}
	defer selection.Close()
	for _, source := range divert.Sources {
		if err := selection.Put(encodePrefix(source), uint32(divert.Percent)); err != nil {
			return err
		}
	}
	return m.objects.Selections.Put(uint32(id), selection)
}
