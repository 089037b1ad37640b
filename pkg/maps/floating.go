package maps

// setFloating makes the map hold the Sources of the frontends that are Floating. It
// compares with the map itself, which is small, and may be an earlier process's.
func (m *Maps) setFloating(frontends []Frontend) error {
	missing := map[bpfAddr]bool{}
	for _, f := range frontends {
		for _, source := range f.Sources {
			if f.Floating {
				missing[encodeAddr(source)] = true
			}
		}
	}

	held, err := readHash[bpfAddr, uint8](m.objects.Floating)
	if err != nil {
		return err
	}
	for addr := range held {
		if missing[addr] {
			delete(missing, addr)
		} else if err := m.objects.Floating.Delete(addr); err != nil {
			return err
		}
	}
	for addr := range missing {
		if err := m.objects.Floating.Put(addr, uint8(0)); err != nil {
			return err
		}
	}
	return nil
}
