// Package controlplane runs real kube-apiservers on the hosts of a lab, set up
// as kubeadm would, for tests and benchmarks. etcd runs in this process, and
// listens on a host of the lab.
//
//	plane, err := controlplane.New(controlplane.Options{Dir: dir, EtcdHost: host, EtcdIP: "10.0.0.3"})
//	defer plane.Close()
//	server, err := plane.AddServer(cp1, "10.0.0.11", controlplane.GracefulFlags()...)
//	err = server.Start()
//	err = server.AwaitReady(ctx)
//	client, err := core.NewForConfig(server.AdminConfig())
//
// No controller runs unless a test starts one with [Plane.Command]: a namespace gets no
// service account, and is never fully deleted.
package controlplane

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"k8s.io/client-go/util/keyutil"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/pki"
)

const (
	// Port is where every server listens.
	Port = "6443"
	// ServerName is in every server's certificate, after the server's own name.
	ServerName = pki.ServerName

	// AdminToken is that of the user "admin", in system:masters.
	AdminToken = "test-admin"
	// UserToken is that of the user "tom", in the groups "red" and "blue". He may
	// do only what every authenticated user may.
	UserToken = "test-user"

	// FrontProxyName is the one common name that may assert identities.
	FrontProxyName = "front-proxy-client"

	tokens = AdminToken + ",admin,1,system:masters\n" + UserToken + `,tom,2,"red,blue"` + "\n"
)

// ErrNotInstalled says that a program of Kubernetes is missing.
var ErrNotInstalled = errors.New("not on PATH; `make test` installs it in .tools/bin")

// Options describes a control plane.
type Options struct {
	// Dir is an existing folder for keys, logs and etcd's data.
	Dir string
	// EtcdHost has the address EtcdIP, which the servers can reach.
	EtcdHost *lab.Host
	EtcdIP   string
}

// Plane is a control plane.
type Plane struct {
	// CA signs the servers' certificates, and those of the clients that they accept.
	CA *pki.Authority
	// FrontProxyCA signs FrontProxy, the certificate that may send X-Remote-* headers.
	FrontProxyCA *pki.Authority
	FrontProxy   *pki.Certificate

	Etcd    *Etcd
	Servers []*Server

	dir, program string
	flags        []string
}

// New makes the keys and starts etcd. The plane has no servers yet.
func New(options Options) (*Plane, error) {
	program, err := find("kube-apiserver")
	if err != nil {
		return nil, err
	}
	p := &Plane{dir: options.Dir, program: program, Etcd: newEtcd(options)}
	if err := p.makeCredentials(); err != nil {
		return nil, fmt.Errorf("make the control plane's credentials: %w", err)
	}
	if err := p.Etcd.Start(); err != nil {
		return nil, err
	}
	return p, nil
}

// Close kills the servers, and stops etcd.
func (p *Plane) Close() {
	for _, s := range p.Servers {
		s.Kill()
	}
	p.Etcd.Stop()
}

// makeCredentials also sets the flags that all servers share.
func (p *Plane) makeCredentials() (err error) {
	if p.CA, err = pki.NewAuthority(p.dir, "ca"); err != nil {
		return err
	}
	if p.FrontProxyCA, err = pki.NewAuthority(p.dir, "front-proxy-ca"); err != nil {
		return err
	}
	if p.FrontProxy, err = p.FrontProxyCA.IssueClient(pki.Subject{Name: FrontProxyName}); err != nil {
		return err
	}
	kubeletClient, err := p.CA.IssueClient(pki.Subject{Name: "kube-apiserver-kubelet-client"})
	if err != nil {
		return err
	}
	accountKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	accountKeyFile, tokenFile := filepath.Join(p.dir, "sa.key"), filepath.Join(p.dir, "tokens.csv")

	p.flags = []string{
		"--etcd-servers=http://" + p.Etcd.address,
		"--authorization-mode=Node,RBAC",
		"--enable-admission-plugins=NodeRestriction",
		"--client-ca-file=" + p.CA.CertFile,
		"--token-auth-file=" + tokenFile,
		"--requestheader-client-ca-file=" + p.FrontProxyCA.CertFile,
		"--requestheader-allowed-names=" + FrontProxyName,
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + p.FrontProxy.CertFile,
		"--proxy-client-key-file=" + p.FrontProxy.KeyFile,
		"--kubelet-client-certificate=" + kubeletClient.CertFile,
		"--kubelet-client-key=" + kubeletClient.KeyFile,
		"--kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + accountKeyFile,
		"--service-account-signing-key-file=" + accountKeyFile,
		"--service-cluster-ip-range=10.96.0.0/24",
	}
	return errors.Join(os.WriteFile(accountKeyFile, accountKey, 0o600), os.WriteFile(tokenFile, []byte(tokens), 0o600))
}

func find(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", fmt.Errorf("%s is %w", program, ErrNotInstalled)
	}
	return path, nil
}
