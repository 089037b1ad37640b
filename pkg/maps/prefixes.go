package maps

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
)

// checkPrefixes refuses what a trie of that size cannot hold. purpose completes "prefixes to".
func checkPrefixes(prefixes []netip.Prefix, most int, purpose string) error {
	if len(prefixes) > most {
		return fmt.Errorf("%d prefixes to %s; at most %d fit", len(prefixes), purpose, most)
	}
	for _, prefix := range prefixes {
		if !prefix.IsValid() || prefix.Addr().Is4In6() {
			return fmt.Errorf("cannot %s %v: give a plain IPv4 or IPv6 prefix", purpose, prefix)
		}
	}
	return nil
}

// putPrefixes swaps a whole trie in for a frontend, so that a packet meets the old one or the new one.
func putPrefixes(tries *ebpf.Map, spec *ebpf.MapSpec, id uint16, prefixes []netip.Prefix, value uint32) error {
	trie, err := ebpf.NewMap(spec)
	if err != nil {
		return err
	}
	defer trie.Close()
	for _, prefix := range prefixes {
		if err := trie.Put(encodePrefix(prefix), value); err != nil {
			return err
		}
	}
	return tries.Put(uint32(id), trie)
}

// hasInner reports whether a map of maps has one for a frontend.
func hasInner(outer *ebpf.Map, id uint16) (bool, error) {
	err := outer.Lookup(uint32(id), new(ebpf.MapID))
	return err == nil, ignoreMissing(err)
}

// deleteInner looks first, since a deletion waits for the running programs even if there is nothing to delete.
func deleteInner(outer *ebpf.Map, id uint16) error {
	if has, err := hasInner(outer, id); !has {
		return err
	}
	return outer.Delete(uint32(id))
}

func (m *Maps) setAllow(f *frontend, allow []netip.Prefix) error {
	if f.allow != nil && slices.Equal(*f.allow, allow) {
		return nil
	}
	var err error
	if len(allow) == 0 {
		err = deleteInner(m.objects.AllowLists, f.id)
	} else {
		err = putPrefixes(m.objects.AllowLists, m.allowList, f.id, allow, 0)
	}
	if err == nil {
		f.allow = new(slices.Clone(allow))
	}
	return err
}
