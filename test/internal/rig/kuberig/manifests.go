package kuberig

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/rig"
)

// Manifests tries the manifests in deploy/ on a real kube-apiserver, and does for their pods what a kubelet would.
type Manifests struct {
	T     *testing.T
	Plane *controlplane.Plane
	// Namespace is the one that the manifests create.
	Namespace string
	// Node is the host of their pods, and NodeIP is its address.
	Node   *lab.Host
	NodeIP string
}

// Kubectl runs the real one in the manifests' namespace, as the cluster's administrator.
func (m *Manifests) Kubectl(args ...string) string {
	m.T.Helper()
	server := m.Plane.Servers[0]
	kubectl, err := m.Plane.Kubectl(server.Host, server.Address, AsAdmin)
	rig.Check(m.T, err)
	output, err := kubectl.Run(m.T.Context(), "", append([]string{"-n", m.Namespace}, args...)...)
	rig.Check(m.T, err)
	return output
}

// Apply applies a folder of deploy/. It fails on a warning, as Pod Security admission gives for a template that its namespace would refuse.
func (m *Manifests) Apply(folder string) {
	m.T.Helper()
	m.Kubectl("apply", "--warnings-as-errors", "-k", rig.Path("deploy", folder))
}

// getAs decodes a part of an object.
func getAs[T any](m *Manifests, name, jsonPath string) (value T) {
	m.T.Helper()
	rig.Check(m.T, json.Unmarshal([]byte(m.Kubectl("get", name, "-o", "jsonpath={"+jsonPath+"}")), &value))
	return value
}

// Pod is a pod of lbd that can be started again and again. It has the template's user, capabilities, sysctls, volumes and
// token, in a read-only root that holds nothing else.
type Pod struct {
	m    *Manifests
	spec corev1.PodSpec
	root string
}

// NewPod prepares a pod from the template of a workload, such as "daemonset/lbd".
func (m *Manifests) NewPod(workload string) *Pod {
	m.T.Helper()
	p := &Pod{m, getAs[corev1.PodSpec](m, workload, ".spec.template.spec"), m.T.TempDir()}
	p.mount("image", "", "tmpfs", 0)
	const account = "/var/run/secrets/kubernetes.io/serviceaccount/"
	p.put(account+"token", strings.TrimSpace(m.Kubectl("create", "token", p.spec.ServiceAccountName)))
	p.put(account+"ca.crt", string(m.Plane.CA.CertPEM))
	p.put("/usr/bin/lbd", "")
	p.mount(rig.Binary(), "/usr/bin/lbd", "", unix.MS_BIND)
	p.mount("proc", "/proc", "proc", 0)
	p.mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY)
	for _, v := range p.spec.Containers[0].VolumeMounts {
		switch volume := p.spec.Volumes[slices.IndexFunc(p.spec.Volumes, func(o corev1.Volume) bool { return o.Name == v.Name })]; {
		case volume.ConfigMap != nil:
			for name, content := range getAs[map[string]string](m, "configmap/"+volume.ConfigMap.Name, ".data") {
				p.put(v.MountPath+"/"+name, content)
			}
		case volume.HostPath != nil && strings.HasPrefix(volume.HostPath.Path, "/sys/fs/bpf/"):
			p.mount("bpf", v.MountPath, "bpf", 0)
		default:
			p.mount("volume", v.MountPath, "tmpfs", 0)
		}
	}
	rig.Check(m.T, unix.Mount("", p.root, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))

	m.Node.Sysctl("net/ipv4/ip_unprivileged_port_start", "1024")
	for _, s := range p.spec.SecurityContext.Sysctls {
		m.Node.Sysctl(strings.ReplaceAll(s.Name, ".", "/"), s.Value)
	}
	return p
}

func (p *Pod) put(path, content string) {
	rig.Check(p.m.T, os.MkdirAll(filepath.Dir(p.root+path), 0o755))
	rig.Check(p.m.T, os.WriteFile(p.root+path, []byte(content), 0o644))
}

func (p *Pod) mount(source, path, kind string, flags uintptr) {
	if flags&unix.MS_BIND == 0 {
		rig.Check(p.m.T, os.MkdirAll(p.root+path, 0o755))
	}
	rig.Check(p.m.T, unix.Mount(source, p.root+path, kind, flags, ""))
	p.m.T.Cleanup(func() { _ = unix.Unmount(p.root+path, unix.MNT_DETACH) }) // The root's takes the others along.
}

var capabilities = map[corev1.Capability]uintptr{
	"BPF": unix.CAP_BPF, "PERFMON": unix.CAP_PERFMON, "NET_ADMIN": unix.CAP_NET_ADMIN, "NET_RAW": unix.CAP_NET_RAW, "NET_BIND_SERVICE": unix.CAP_NET_BIND_SERVICE,
}

// start runs lbd in the pod, and returns a function that reads its output so far.
func (p *Pod) start(args []string) (_ *lab.Process, output func() string) {
	t := p.m.T
	host, port, err := net.SplitHostPort(p.m.Plane.Servers[0].Address)
	rig.Check(t, err)
	// User 0 would get every capability, so another user stands in for it, with only those that the pod adds.
	user := uint32(max(*p.spec.SecurityContext.RunAsUser, 1))
	cmd := exec.Command("/usr/bin/lbd", args...)
	cmd.Dir, cmd.Env = "/", []string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port}
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: p.root, Credential: &syscall.Credential{Uid: user, Gid: user}}
	for _, name := range p.spec.Containers[0].SecurityContext.Capabilities.Add {
		cmd.SysProcAttr.AmbientCaps = append(cmd.SysProcAttr.AmbientCaps, capabilities[name])
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "lbd.log"))
	rig.Check(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	(&rig.Rig{T: t}).ShowOnFailure(fmt.Sprint("the pod's lbd ", args), log.Name())
	process, err := p.m.Node.Start(cmd)
	rig.Check(t, err)
	t.Cleanup(func() { _ = process.Stop(os.Kill) }) // It reports the signal.
	return process, func() string {
		text, err := os.ReadFile(log.Name())
		rig.Check(t, err)
		return string(text)
	}
}

// Exec runs another command of lbd in the pod, and returns its output.
func (p *Pod) Exec(args ...string) string {
	p.m.T.Helper()
	process, output := p.start(args)
	rig.Check(p.m.T, process.Wait())
	return output()
}

// Start returns once the pod's probes pass. Its volumes outlast stop.
func (p *Pod) Start() (stop func()) {
	t, container := p.m.T, p.spec.Containers[0]
	t.Helper()
	process, output := p.start(container.Args)
	p.awaitProbe(container.LivenessProbe.HTTPGet)
	p.awaitProbe(container.ReadinessProbe.HTTPGet)
	return func() {
		rig.Check(t, process.Stop(syscall.SIGTERM))
		if strings.Contains(output(), "forbidden") {
			t.Error("the pod lacks a right")
		}
	}
}

func (p *Pod) awaitProbe(probe *corev1.HTTPGetAction) {
	t, port := p.m.T, probe.Port.IntVal
	if ports := p.spec.Containers[0].Ports; probe.Port.Type == intstr.String {
		port = ports[slices.IndexFunc(ports, func(o corev1.ContainerPort) bool { return o.Name == probe.Port.StrVal })].ContainerPort
	}
	url := "http://" + net.JoinHostPort(cmp.Or(probe.Host, p.m.NodeIP), fmt.Sprint(port)) + probe.Path
	kubelet := &http.Client{Transport: &http.Transport{DialContext: p.m.Node.Dial, DisableKeepAlives: true}}
	eventually.Succeeds(t, rig.Patience, func() error {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		rig.Check(t, err)
		response, err := kubelet.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answers %s: %s", probe.Path, response.Status, body)
		}
		return nil
	})
}
