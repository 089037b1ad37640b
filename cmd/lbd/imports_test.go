package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/lbd/lbd/"

// TestLayering keeps data moving one way. Paths are prefixes.
func TestLayering(t *testing.T) {
	outside := []string{"go.yaml.in/", "gopkg.in/yaml", "github.com/prometheus/", "github.com/spf13/", "google.golang.org/grpc", "k8s.io/"}
	for _, rule := range []struct {
		packages string
		own      []string // all that it may reach within the module
		never    []string // what it may not reach outside it
	}{
		{"pkg/maps/...", []string{"pkg/maps", "internal/limit", "internal/netdev"}, outside},
		{"pkg/l4/...", []string{"pkg/l4", "pkg/maps", "internal/descriptor", "internal/limit", "internal/netdev", "internal/sleep", "internal/sockopt", "internal/even"}, outside},
		{"pkg/l7/...", []string{"pkg/l7", "internal/descriptor", "internal/limit", "internal/even"}, append([]string{"github.com/cilium/", "github.com/vishvananda/"}, outside...)},
		{"pkg/...", []string{"pkg/", "internal/descriptor", "internal/limit", "internal/netdev", "internal/sleep", "internal/sockopt", "internal/even"}, outside},
		{"internal/pool", []string{"internal/pool"}, []string{"github.com/", "golang.org/", "log"}},
		{"internal/even", []string{"internal/even"}, []string{"github.com/", "golang.org/", "log"}},
		{"internal/admin", []string{"internal/admin", "internal/sleep"}, outside},
		{"internal/metrics", []string{"internal/metrics", "internal/admin", "internal/pool", "internal/sleep"}, []string{"github.com/cilium/"}},
		{"internal/config", []string{"internal/config", "internal/model", "internal/pool", "internal/certs", "internal/smallfile", "internal/descriptor", "internal/limit", "internal/netdev", "internal/sleep", "internal/sockopt", "internal/even", "pkg/"}, []string{"github.com/prometheus/"}},
		{"internal/kube/ingress", []string{"internal/kube/ingress", "internal/kube/endpoint", "internal/model", "internal/pool", "internal/descriptor", "internal/limit", "internal/netdev", "internal/sleep", "internal/sockopt", "internal/even", "pkg/"}, []string{"github.com/prometheus/", "k8s.io/client-go"}},
		{"internal/kube", []string{"internal/kube", "internal/model", "internal/pool", "internal/config", "internal/certs", "internal/smallfile", "internal/descriptor", "internal/limit", "internal/netdev", "internal/sleep", "internal/sockopt", "internal/even", "pkg/"}, []string{"github.com/prometheus/"}},
		{"internal/probe", []string{"internal/probe", "internal/pool", "internal/model", "internal/smallfile", "internal/descriptor", "internal/limit", "internal/netdev", "internal/sleep", "internal/sockopt", "internal/even", "pkg/"}, []string{"github.com/prometheus/"}},
	} {
		out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+rule.packages).Output()
		if err != nil || len(out) == 0 {
			t.Fatalf("go list %s: %v", rule.packages, err)
		}
		for dep := range strings.FieldsSeq(string(out)) {
			own, isOwn := strings.CutPrefix(dep, module)
			if isOwn && !hasAnyPrefix(own, rule.own) || !isOwn && hasAnyPrefix(dep, rule.never) {
				t.Errorf("%s must not depend on %s", rule.packages, dep)
			}
		}
	}
}

// TestOnlyTheAPIGroupsInUseAreLinked keeps out the typed clientsets, each of which
// brings every group.
func TestOnlyTheAPIGroupsInUseAreLinked(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-test", module+"...").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	var groups []string
	for dep := range strings.FieldsSeq(string(out)) {
		if group, ok := strings.CutPrefix(dep, "k8s.io/api/"); ok {
			groups = append(groups, group)
		}
	}
	slices.Sort(groups)
	if want := []string{"coordination/v1", "core/v1", "discovery/v1", "networking/v1"}; !slices.Equal(groups, want) {
		t.Errorf("the module links the API groups %q, want %q", groups, want)
	}
}

func hasAnyPrefix(s string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(s, prefix) })
}
