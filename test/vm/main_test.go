//go:build vm

package vm

import (
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }
