// Package monitoring tests the metrics, and the alerts and the dashboard in a real Prometheus.
package monitoring

import (
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
