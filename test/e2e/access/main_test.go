// Package access tests who may reach a service: `allow`, and the node's own firewall.
package access

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
