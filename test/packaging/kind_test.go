package packaging

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kind/pkg/apis/config/v1alpha4"

	"github.com/lbd/lbd/test/internal/rig"
)

// decodeStrictly reads YAML as kind does.
func decodeStrictly[T any](t *testing.T, text string) (value T) {
	t.Helper()
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	rig.Check(t, decoder.Decode(&value))
	return value
}

func TestTheKindLabHasThreeGracefulControlPlaneNodes(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(repository + "/vagrant/kind/cluster.yaml")
	rig.Check(t, err)
	cluster := decodeStrictly[v1alpha4.Cluster](t, string(text))
	node := v1alpha4.Node{Role: v1alpha4.ControlPlaneRole}
	want := v1alpha4.Cluster{
		TypeMeta:             v1alpha4.TypeMeta{Kind: "Cluster", APIVersion: "kind.x-k8s.io/v1alpha4"},
		Nodes:                []v1alpha4.Node{node, node, node},
		KubeadmConfigPatches: cluster.KubeadmConfigPatches,
	}
	if diff := cmp.Diff(want, cluster); diff != "" || len(cluster.KubeadmConfigPatches) != 1 {
		t.Fatalf("%d patches; -want +got:\n%s", len(cluster.KubeadmConfigPatches), diff)
	}

	// kind ignores a patch that matches nothing, and kubeadm takes only strings.
	patch := decodeStrictly[struct {
		Kind      string
		APIServer struct {
			ExtraArgs map[string]yaml.Node `yaml:"extraArgs"`
		} `yaml:"apiServer"`
	}](t, cluster.KubeadmConfigPatches[0])
	if patch.Kind != "ClusterConfiguration" {
		t.Errorf("the patch is for %q", patch.Kind)
	}
	for _, flag := range []string{"shutdown-delay-duration", "shutdown-send-retry-after", "shutdown-watch-termination-grace-period"} {
		if tag := patch.APIServer.ExtraArgs[flag].Tag; tag != "!!str" {
			t.Errorf("%s has the type %q, want a string", flag, tag)
		}
	}
}
