package address

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/model"
)

// Installation says which objects a node serves. It lists [Settings.Controller] for Gateways and for Services, with a space between them.
type Installation string

// Installation returns the installation of a node with these settings.
func (s Settings) Installation() Installation {
	var controllers []string
	for _, kind := range []model.Kind{model.KindGateway, model.KindService} {
		if controller, ok := s.Controller(kind); ok {
			controllers = append(controllers, controller)
		}
	}
	return Installation(strings.Join(controllers, " "))
}

// overlaps reports whether both serve some of the same objects. Such nodes must have one holder, even while only some of
// them have been reloaded to serve the other kind too.
func (i Installation) overlaps(other Installation) bool {
	others := strings.Fields(string(other))
	return slices.ContainsFunc(strings.Fields(string(i)), func(controller string) bool { return slices.Contains(others, controller) })
}

// Choose returns the Lease by which this installation elects its holder, given those of all installations. If two would
// do, every node takes the same. If none would, the result has only a Name, which no Lease has yet.
func (i Installation) Choose(leases []HolderLease) HolderLease {
	own := slices.DeleteFunc(slices.Clone(leases), func(l HolderLease) bool { return !i.overlaps(l.Installation) })
	if len(own) > 0 {
		return slices.MinFunc(own, func(a, b HolderLease) int { return strings.Compare(a.Name, b.Name) })
	}
	// A Lease keeps its name when its holder comes to serve other objects, so the name may be taken.
	name := shortHash(string(i))
	for slices.ContainsFunc(leases, func(l HolderLease) bool { return l.Name == name }) {
		name = shortHash(name)
	}
	return HolderLease{Name: name}
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:4])
}
