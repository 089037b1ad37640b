package maps

import (
	"fmt"
	"net/netip"
)

// Remove detaches and unpins the data path in dir, which ends its connections,
// and undoes the mount if Open made it. First it calls release for each address
// of [Maps.RecordAddress]. It fails while the maps are open, and does nothing if
// there are none.
func Remove(dir string, release func(addr netip.Addr, index int) error) error {
	if !onBPFFS(dir) {
		return nil
	}
	if err := checkCapabilities(); err != nil {
		return err
	}
	d, err := claimPinDir(dir)
	if err != nil {
		return err
	}
	defer d.unlock()

	if err := d.finishRenaming(); err != nil {
		return fmt.Errorf("pinDir %s: %w", dir, err)
	}
	addresses, err := d.addresses()
	if err != nil {
		return fmt.Errorf("pinDir %s: %w", dir, err)
	}
	for addr, index := range addresses {
		if err := release(addr, index); err != nil {
			return err
		}
	}
	if err := d.clear(); err != nil {
		return fmt.Errorf("clear pinDir %s: %w", dir, err)
	}
	return nil
}
