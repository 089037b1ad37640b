package controlplane

import (
	"fmt"
	"os/exec"

	"github.com/lbd/lbd/test/internal/pki"
)

// Component is a client of the servers that elects a leader among its replicas. Its
// value names its program, and its Lease in the namespace kube-system.
type Component string

// The components that kubeadm runs beside each server.
const (
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
)

// Command returns a component that calls address with the identity that kubeadm gives
// it, and with the default timing of leader election. It listens on no port, and the
// controller-manager runs only the controller that makes service accounts.
func (p *Plane) Command(component Component, address string) (*exec.Cmd, error) {
	program, err := find(string(component))
	if err != nil {
		return nil, fmt.Errorf("%w if micromamba is installed, since setup-envtest does not have it", err)
	}
	certificate, err := p.CA.IssueClient(pki.Subject{Name: "system:" + string(component)})
	if err != nil {
		return nil, err
	}
	kubeconfig, err := p.WriteKubeconfig(address, Credentials{Certificate: certificate})
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, "--kubeconfig="+kubeconfig, "--leader-elect", "--secure-port=0")
	if component == ControllerManager {
		cmd.Args = append(cmd.Args, "--controllers=serviceaccount-controller", "--use-service-account-credentials")
	}
	cmd.Env = []string{} // The user's environment may name a proxy.
	return cmd, nil
}
