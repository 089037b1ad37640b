package daemon

import (
	"maps"
	"slices"
)

// roster is a list of groups that can be searched by name.
type roster struct {
	list   []*group
	byName map[string]*group
}

func newRoster(size int) roster {
	return roster{make([]*group, 0, size), make(map[string]*group, size)}
}

func (r *roster) add(g *group) {
	r.list, r.byName[g.config.Name] = append(r.list, g), g
}

// sweep drops the groups that have finished.
func (r *roster) sweep() {
	r.list = slices.DeleteFunc(r.list, func(g *group) bool {
		if g.finished() {
			delete(r.byName, g.config.Name)
		}
		return g.finished()
	})
}

// copy returns groups that no later decision changes. They have no members, only snapshots.
func (r *roster) copy() roster {
	copies, all := newRoster(len(r.list)), make([]group, len(r.list))
	for i, g := range r.list {
		all[i] = *g
		all[i].members, all[i].lingering = nil, maps.Clone(g.lingering)
		copies.add(&all[i])
	}
	return copies
}
