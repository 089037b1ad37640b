// Package rolling tests rolling restarts of kube-apiservers and gRPC servers, and the rebalancing after them.
package rolling

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
