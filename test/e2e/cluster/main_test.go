// Package cluster tests several nodes under keepalived, BIRD and FRR: flow sync, failover and readiness.
package cluster

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
