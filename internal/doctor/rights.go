package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/lbd/lbd/internal/kube"
)

// checkRights reports the missing RBAC rights, with one finding for each resource in each namespace.
func (c *apiAnswers) checkRights() (found []finding) {
	user, verbs := cmp.Or(c.user, "USER"), map[kube.Right][]string{}
	var resources []kube.Right
	mayDrain, uninstalled := true, []string(nil)
	for _, right := range c.lacking {
		if !slices.Contains(c.watchRights, right) {
			mayDrain = false
			continue
		}
		if c.lacksCRD(right.Resource) {
			uninstalled = append(uninstalled, right.Resource)
			continue
		}
		resource := right
		resource.Verb = ""
		if verbs[resource] == nil {
			resources = append(resources, resource)
		}
		if !slices.Contains(verbs[resource], right.Verb) {
			verbs[resource] = append(verbs[resource], right.Verb)
		}
	}
	for _, p := range resources {
		found = append(found, lacksRights(user, p, verbs[p]))
	}
	healthy := fine("the user %s may watch all the Kubernetes resources that the config needs", user)
	switch {
	case !mayDrain:
		healthy.cause += "; it may not write Leases, which only `lbd drain --cluster` needs"
	case len(c.drainRights) > 0:
		healthy.cause += ", and write drain Leases"
	}
	if slices.Sort(uninstalled); len(uninstalled) > 0 {
		healthy.cause += "; it lacks rights on " + list(slices.Compact(uninstalled)) + ", which matters once their CRD is installed"
	}
	return orElse(found, healthy)
}

// lacksRights returns a finding with the commands that grant the verbs on one resource in one namespace.
func lacksRights(user string, p kube.Right, verbs []string) finding {
	kubectl, role, where := "kubectl", "clusterrole", "all namespaces"
	if p.Namespace != "" {
		kubectl, role, where = "kubectl -n "+p.Namespace, "role", p.Namespace
	}
	name := fmt.Sprintf("lbd-%s-%s", strings.Join(verbs, "-"), p.Resource)
	resource := path.Join(schema.GroupResource{Group: p.Group, Resource: p.Resource}.String(), p.Subresource)
	f := problem("the user %s may not %s %s in %s", user, strings.Join(verbs, " or "), path.Join(p.Resource, p.Subresource), where)
	if p.Without != "" {
		f.cause += ", so " + p.Without
	}
	if p.Resource == "leases" && slices.ContainsFunc(verbs, func(verb string) bool { return verb != "list" && verb != "watch" }) {
		return f.fixedBy("As the cluster's administrator, apply lbd's examples/rbac/addresses.yaml for this user and namespace. " +
			"A plain role would let lbd change the Leases of other programs.")
	}
	return f.warnOnlyIf(p.Without != "").fixedBy("As the cluster's administrator, run:",
		fmt.Sprintf("%s create %s %s --verb=%s --resource=%s", kubectl, role, name, strings.Join(verbs, ","), resource),
		fmt.Sprintf("%s create %sbinding %s --%[2]s=%[3]s --user=%s", kubectl, role, name, shellQuote(user)))
}
