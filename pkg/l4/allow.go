package l4

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/limit"
)

// clientPrefixes returns copies of prefixes in the form that a client's address is
// matched in: without host bits, and with IPv4 unmapped.
func clientPrefixes(prefixes []netip.Prefix) (plain []netip.Prefix) {
	for _, prefix := range prefixes {
		masked := prefix.Masked()
		addr := masked.Addr().Unmap()
		plain = append(plain, netip.PrefixFrom(addr, masked.Bits()-(masked.Addr().BitLen()-addr.BitLen())))
	}
	return plain
}

func (s Service) checkAllow() error {
	if len(s.Allow) > limit.AllowedPrefixes {
		return fmt.Errorf("%d prefixes to allow; at most %d fit", len(s.Allow), limit.AllowedPrefixes)
	}
	if i := slices.IndexFunc(s.Allow, func(p netip.Prefix) bool { return !p.IsValid() }); i >= 0 {
		return fmt.Errorf("prefix %d to allow is not valid", i+1)
	}
	return nil
}
