// Package apiserver tests lbd in front of real kube-apiservers: client identities, Leases and
// EndpointSlices, leader election, and the migration from HAProxy.
package apiserver

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
