package l4

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/descriptor"
)

// keepFirst puts the tc program back at the head of each interface on which another
// program has got ahead of it, or removed it.
func (k *kernelForwarder) keepFirst() {
	b := k.balancer
	if b.predecessorMayResume() {
		return
	}
	for index, p := range k.ports {
		cause, err := k.maps.KeepFirst(index)
		if errors.Is(err, unix.ENODEV) || descriptor.Spent(err) {
			continue // Both are reported elsewhere, and the next call tries again.
		}
		outcome, name := fmt.Sprint(cause, err), b.network.links[index].Name
		switch {
		case outcome == p.loggedOrder:
		case err != nil:
			b.opts.Logger.Warn("cannot make lbd's tc program run first, so connections may fail", "interface", name, "error", err)
		case cause != "":
			b.opts.Logger.Warn("put lbd's tc program first again", "interface", name, "because", cause)
		}
		p.loggedOrder = outcome
	}
}
