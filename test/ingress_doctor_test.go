package test

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/controlplane"
)

// askTheDoctor examines a config with no pool, whose user has no rights until
// doctor's own commands grant them. It needs the CRD.
func (g *ingressRig) askTheDoctor() {
	g.doctor().expect(diagnosedFine, "kubernetes", "may watch all")
	saved := g.config
	defer func() { g.config = saved; g.saveConfig() }()

	certificate, err := g.cluster.CA.IssueClient(controlplane.Subject{Name: "newcomer"})
	check(g.t, err)
	kubeconfig, err := g.cluster.WriteKubeconfig(g.cluster.servers[0].Address, controlplane.Credentials{Certificate: certificate})
	check(g.t, err)
	g.config.kubernetes = []string{fmt.Sprintf("kubeconfig: %q", kubeconfig)}
	g.config.body = fmt.Sprintf("services: [{name: https, listen: %q, l7: {ingress: {class: lbd}, tls: {}}}]\n", net.JoinHostPort(vip, tlsPort))

	report := g.doctor()
	report.expect(diagnosedFine, "kubernetes", "XBackendTrafficPolicy is installed")
	for words, level := range map[string]string{
		"watch ingresses": diagnosedProblem, "watch services": diagnosedProblem, "watch endpointslices": diagnosedProblem,
		"watch secrets": diagnosedWarning, "watch xbackendtrafficpolicies": diagnosedWarning,
		"patch ingresses/status": diagnosedWarning, "patch events": diagnosedWarning,
	} {
		for _, command := range report.expect(level, "kubernetes", words+" in all namespaces").commands {
			g.kubectl("", strings.Fields(command)[1:]...)
		}
	}
	eventually.Succeeds(g.t, patience, func() error {
		if !strings.Contains(g.doctor().output, "newcomer may watch all") {
			return errors.New("doctor's commands did not grant newcomer every right")
		}
		return nil
	})
}
