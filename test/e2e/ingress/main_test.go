// Package ingress tests lbd as an Ingress controller, against a real kube-apiserver. Each test
// has its own lbd, network, namespace and Ingress class.
package ingress

import (
	"log"
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(withSharedAPI{m}) }

// withSharedAPI stops the shared API after the last test.
type withSharedAPI struct{ *testing.M }

func (m withSharedAPI) Run() int {
	status := m.M.Run()
	if err := shared.close(); err != nil {
		log.Print(err)
		return 1
	}
	return status
}
