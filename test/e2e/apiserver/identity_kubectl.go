package apiserver

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

// logLine is a line of kubectl's own log, on standard error.
var logLine = regexp.MustCompile(`(?m)^[IWE]\d{4} .*\n`)

// kubectlRun is a kubectl that a test talks to. It is killed if it takes too long.
type kubectlRun struct {
	*lab.Process
	cmd     *exec.Cmd
	version httpVersion
	stdin   io.WriteCloser
	stdout  *bufio.Reader
	stderr  strings.Builder
}

// kubectlCall says how to run kubectl.
type kubectlCall struct {
	apiPath apiPath
	version httpVersion
	// as is an admin's certificate if nil, which only the front proxy can pass on.
	as  *controlplane.Credentials
	env []string
}

func (f *frontProxyRig) startKubectl(t *testing.T, call kubectlCall, args ...string) *kubectlRun {
	t.Helper()
	if call.as == nil {
		call.as = &controlplane.Credentials{Certificate: rig.Issue(t, f.CA, root)}
	}
	kubectl, err := f.Kubectl(call.apiPath.from, call.apiPath.address, *call.as)
	kuberig.CheckInstalled(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), kuberig.APIPatience)
	t.Cleanup(cancel)
	k := &kubectlRun{cmd: kubectl.Command(ctx, args...), version: call.version}
	k.cmd.Env = append(k.cmd.Env, call.env...)
	if call.version == overHTTP1 {
		k.cmd.Env = append(k.cmd.Env, "DISABLE_HTTP2=1")
	}

	// Unlike that of StdoutPipe, this one can be read after the process has ended.
	stdout, childsEnd, err := os.Pipe()
	rig.Check(t, err)
	defer childsEnd.Close()
	k.stdout, k.cmd.Stdout, k.cmd.Stderr = bufio.NewReader(stdout), childsEnd, &k.stderr
	k.stdin, err = k.cmd.StdinPipe()
	rig.Check(t, err)
	k.Process, err = call.apiPath.from.Start(k.cmd)
	rig.Check(t, err)
	t.Cleanup(func() {
		_ = k.Stop(os.Kill)
		stdout.Close()
		if t.Failed() {
			t.Logf("standard error of kubectl %s, %s:\n%.8000s", strings.Join(args, " "), call.apiPath.name, &k.stderr)
		}
	})
	return k
}

func (k *kubectlRun) readLine(t *testing.T) string {
	t.Helper()
	line, err := k.stdout.ReadString('\n')
	rig.Check(t, err)
	return strings.TrimSuffix(line, "\n")
}

func (k *kubectlRun) expectLine(t *testing.T, want string) {
	t.Helper()
	if got := k.readLine(t); got != want {
		t.Fatalf("kubectl printed %q, want %q", got, want)
	}
}

// kubectlResult is what a user sees of a run.
type kubectlResult struct {
	Stdout, Stderr string
	ExitStatus     int
}

// finish sends the last of the input, and returns the rest of the output.
func (k *kubectlRun) finish(t *testing.T, input string) kubectlResult {
	t.Helper()
	go func() {
		_, _ = io.WriteString(k.stdin, input) // The output shows what arrived.
		k.stdin.Close()
	}()
	stdout, err := io.ReadAll(k.stdout)
	rig.Check(t, err)
	<-k.Done()
	stderr := k.stderr.String()
	if got := strings.Contains(stderr, "HTTP2 has been explicitly disabled"); got != (k.version == overHTTP1) {
		t.Errorf("kubectl did not use %s", k.version)
	}
	return kubectlResult{string(stdout), logLine.ReplaceAllString(stderr, ""), k.cmd.ProcessState.ExitCode()}
}

func (f *frontProxyRig) testWhoAmI(t *testing.T, direct apiPath, callers []apiCaller) {
	refusals := map[authResult]string{unauthorized: "Unauthorized", anonymous: "permission", forbidden: "permission"}
	inBothVersions(t, func(t *testing.T, version httpVersion) {
		for _, c := range callers {
			if c.kubectl == nil {
				continue
			}
			t.Run(c.name, func(t *testing.T) {
				args := append([]string{"auth", "whoami"}, c.kubectl...)
				directRun := f.startKubectl(t, kubectlCall{apiPath: direct, version: version, as: &c.Credentials}, args...)
				proxiedRun := f.startKubectl(t, kubectlCall{apiPath: f.proxied, version: version, as: &c.Credentials}, args...)
				want, got := directRun.finish(t, ""), proxiedRun.finish(t, "")
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("(-direct +l7):\n%s", diff)
				}
				if refusal, refused := refusals[c.want]; refused && !strings.Contains(want.Stderr, refusal) ||
					!refused && !strings.Contains(want.Stdout, string(c.want)) {
					t.Errorf("kubectl gave %+v, want %s", want, c.want)
				}
			})
		}
	})
}

// everyPath runs a test direct and through the L7 tier, over both versions.
func (f *frontProxyRig) everyPath(t *testing.T, test func(*testing.T, kubectlCall)) {
	t.Helper()
	inBothVersions(t, func(t *testing.T, version httpVersion) {
		f.directAndProxied(t, func(t *testing.T, w apiPath) { test(t, kubectlCall{apiPath: w, version: version}) })
	})
}

func (f *frontProxyRig) configMaps(t *testing.T) core.ConfigMapInterface {
	t.Helper()
	api, err := core.NewForConfig(f.Servers[0].AdminConfig())
	rig.Check(t, err)
	return api.ConfigMaps(metav1.NamespaceDefault)
}

// newName returns a name that no object has.
func newName() string { return strings.ToLower(rand.Text()) }

// testWatch creates each object only after kubectl has printed the previous one, so that buffering would
// fail it.
func (f *frontProxyRig) testWatch(t *testing.T) {
	configMaps := f.configMaps(t)
	f.everyPath(t, func(t *testing.T, call kubectlCall) {
		label := newName()
		k := f.startKubectl(t, call, "get", "configmaps", "-w", "--selector="+label, "--output=name")
		for range 5 {
			meta := metav1.ObjectMeta{Name: newName(), Labels: map[string]string{label: ""}}
			_, err := configMaps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: meta}, metav1.CreateOptions{})
			rig.Check(t, err)
			k.expectLine(t, "configmap/"+meta.Name)
		}
	})
}

// testLargeApply sends a body just under the servers' limit, and one just over.
func (f *frontProxyRig) testLargeApply(t *testing.T) {
	// A ConfigMap holds only 1 MiB, but JSON takes six bytes for each of these.
	const escaped, limit, envelope = "<>&", 3 << 20, 300
	text := []byte(randomBytes(limit / len(`\u003c`)))
	for i, b := range text {
		text[i] = escaped[int(b)%len(escaped)]
	}
	fits, tooLarge := string(text[envelope/len(`\u003c`):]), string(text)

	configMaps := f.configMaps(t)
	f.everyPath(t, func(t *testing.T, call kubectlCall) {
		name := newName()
		apply := func(text string) kubectlResult {
			k := f.startKubectl(t, call, "apply", "--server-side", "--validate=false", "--filename=-", "--output=jsonpath={.data.text}")
			return k.finish(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": {"text": %q}}`, name, text))
		}
		if got := apply(fits); got != (kubectlResult{Stdout: fits}) {
			t.Fatalf("exit status %d, and %d bytes that are not the %d applied", got.ExitStatus, len(got.Stdout), len(fits))
		}
		refusal := fmt.Sprintf("Request entity too large: limit is %d\n", limit)
		if got := apply(tooLarge); got.ExitStatus != 1 || !strings.HasSuffix(got.Stderr, refusal) {
			t.Errorf("over the limit, exit status %d; want 1 with %q", got.ExitStatus, refusal)
		}
		stored, err := configMaps.Get(t.Context(), name, metav1.GetOptions{})
		rig.Check(t, err)
		if stored.Data["text"] != fits {
			t.Error("the stored text is not the one applied")
		}
	})
}
