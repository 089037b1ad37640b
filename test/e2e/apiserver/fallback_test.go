package apiserver

import (
	"syscall"
	"testing"

	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

func TestTheAPIOutlivesSIGKILLWithTheL7Example(t *testing.T) {
	rig.Parallel(t)
	r := rig.New(t, rig.UsualMode)
	c := kuberig.NewClusterWith(r, 1)
	selected := c.UseL7Example()
	c.AwaitServing()
	r.StartLBD()
	r.AwaitState(rig.Ready, "cp-1")

	// Only lbd can name the holder of a certificate at L7, and only the server itself at L4.
	kubectl := c.NewKubectl(selected, kuberig.APIVIP(r), controlplane.Credentials{Certificate: rig.Issue(t, c.CA, root)})
	whoAmI := func() string {
		t.Helper()
		output, err := kubectl.Run(t.Context(), "", "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}")
		rig.Check(t, err)
		return output
	}
	proxied := whoAmI()
	_ = r.LBD.Stop(syscall.SIGKILL)
	if passed := whoAmI(); passed != proxied || passed != root.Name {
		t.Errorf("the caller was %q through lbd and %q without it, want %q", proxied, passed, root.Name)
	}
}
