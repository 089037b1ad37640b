// Package maps tells what lbd has pinned in the kernel, so that an installer or a
// health check can know before a start whether the connections there will be kept.
// It changes nothing, and works while a balancer runs.
//
// Package l4 loads and fills the maps. Their records are not exported: they change
// with the layout.
package maps

import "github.com/lbd/lbd/pkg/internal/datapath"

// Layout returns the version of the layout that this build pins. It migrates earlier ones.
func Layout() int { return datapath.Layout }

// Pinned reports whether a data path is pinned in dir, as far as this process may look.
func Pinned(dir string) bool { return datapath.Pinned(dir) }

// Check returns why a balancer with room for maxFlows flows would refuse what is pinned
// in dir, which must be readable. It returns nil if nothing is pinned there.
func Check(dir string, maxFlows int) error { return datapath.CheckPinned(dir, maxFlows) }
