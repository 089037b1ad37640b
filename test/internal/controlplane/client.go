package controlplane

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/client-go/rest"
	kubeconfig "k8s.io/client-go/tools/clientcmd/api/v1"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/pki"
)

// Credentials say who a client is. The zero value is anonymous.
type Credentials struct {
	Token       string
	Certificate *pki.Certificate
}

func (c Credentials) keyPair() (certPEM, keyPEM []byte) {
	if c.Certificate == nil {
		return nil, nil
	}
	return c.Certificate.CertPEM, c.Certificate.KeyPEM
}

// Config is for a client on a host that calls address, which is a server's or a
// balancer's. Each client made from it has its own connection, and no rate limit.
func (p *Plane) Config(from *lab.Host, address string, as Credentials) *rest.Config {
	certPEM, keyPEM := as.keyPair()
	return &rest.Config{
		Host:            "https://" + address,
		BearerToken:     as.Token,
		TLSClientConfig: rest.TLSClientConfig{CAData: p.CA.CertPEM, ServerName: ServerName, CertData: certPEM, KeyData: keyPEM},
		QPS:             -1,
		Dial:            from.Dial,
	}
}

// WriteKubeconfig writes a new file for a client of address, and returns its path.
func (p *Plane) WriteKubeconfig(address string, as Credentials) (string, error) {
	const name = "lab"
	certPEM, keyPEM := as.keyPair()
	content, err := json.Marshal(kubeconfig.Config{
		APIVersion: "v1",
		Kind:       "Config",
		Clusters: []kubeconfig.NamedCluster{{Name: name, Cluster: kubeconfig.Cluster{
			Server: "https://" + address, TLSServerName: ServerName, CertificateAuthorityData: p.CA.CertPEM,
		}}},
		AuthInfos: []kubeconfig.NamedAuthInfo{{Name: name, AuthInfo: kubeconfig.AuthInfo{
			Token: as.Token, ClientCertificateData: certPEM, ClientKeyData: keyPEM,
		}}},
		Contexts:       []kubeconfig.NamedContext{{Name: name, Context: kubeconfig.Context{Cluster: name, AuthInfo: name}}},
		CurrentContext: name,
	})
	if err != nil {
		return "", err
	}
	path := filepath.Join(p.dir, rand.Text()+".kubeconfig")
	return path, os.WriteFile(path, content, 0o600)
}

// Kubectl is the real kubectl on a host, with a kubeconfig.
type Kubectl struct {
	Host       *lab.Host
	Kubeconfig string

	program, home string
}

// Kubectl returns one that calls address from a host. It knows nothing of the
// user's environment.
func (p *Plane) Kubectl(from *lab.Host, address string, as Credentials) (*Kubectl, error) {
	program, err := find("kubectl")
	if err != nil {
		return nil, err
	}
	file, err := p.WriteKubeconfig(address, as)
	return &Kubectl{Host: from, Kubeconfig: file, program: program, home: filepath.Join(p.dir, "home")}, err
}

// Command is `kubectl ARGS`, for [Kubectl.Output] or the host's Start.
func (k *Kubectl) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, k.program, args...)
	cmd.Env = []string{"HOME=" + k.home, "KUBECONFIG=" + k.Kubeconfig}
	return cmd
}

// Run runs `kubectl ARGS` with the given input, and returns its standard output.
// An error includes its standard error.
func (k *Kubectl) Run(ctx context.Context, input string, args ...string) (string, error) {
	cmd := k.Command(ctx, args...)
	cmd.Stdin = strings.NewReader(input)
	stdout, stderr, err := k.Output(cmd)
	if err != nil {
		return stdout, fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, stderr)
	}
	return stdout, nil
}

// Output runs a command to its end.
func (k *Kubectl) Output(cmd *exec.Cmd) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &errOut
	process, err := k.Host.Start(cmd)
	if err == nil {
		err = process.Wait()
	}
	return out.String(), errOut.String(), err
}
