package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/kube/ingress"
	"github.com/lbd/lbd/internal/model"
)

// MoveReport says what would change if lbd took over a cluster's Ingresses from ingress-nginx, or its Gateways and
// LoadBalancer Services from their controllers.
type MoveReport struct {
	Report
	// checked holds sentences that count the objects.
	checked []string
	// unserved holds the objects that lbd would not serve, in whole or in part. differing holds the objects that lbd
	// would serve, but that have a warning because lbd would treat them differently from their present controller.
	unserved, differing map[model.Origin]bool
}

// Unchanged reports whether lbd would serve every object in the same way as its present controller.
func (r *MoveReport) Unchanged() bool { return r.count(levelProblem)+r.count(levelWarning) == 0 }

// Summary returns one line with the numbers of objects.
func (r *MoveReport) Summary() string {
	text := fmt.Sprintf("%s Objects not served: %d. Objects that differ: %d.", strings.Join(r.checked, " "), len(r.unserved), len(r.differing))
	if n := r.count(levelUnchecked); n > 0 {
		text += " " + count(n, "check") + " skipped."
	}
	return text
}

// CheckMove reads the cluster with the given credentials, and translates its objects as an lbd with cfg would. It writes nothing.
func CheckMove(ctx context.Context, cfg *config.Config, credentials *rest.Config) (*MoveReport, error) {
	if cfg.Scope().IsZero() {
		return nil, errors.New("no service in the config file has l7.ingress; add that, as in \"l7: {ingress: {class: nginx}}\", " +
			"or add kubernetes.gateways or kubernetes.loadBalancers")
	}
	objects, err := kube.ReadObjects(ctx, credentials, cfg)
	if err != nil {
		return nil, fmt.Errorf("%w; try the kubeconfig with kubectl get ingresses -A", err)
	}
	if needed := requiredResources(objects.Forbidden); len(needed) > 0 {
		fix := "ask for the ClusterRole view"
		if cfg.Scope().Gateways != nil {
			fix += ", and for the right to list Gateway API's kinds"
		}
		return nil, fmt.Errorf("this user may not list %s in all namespaces, so nothing was checked; %s", strings.Join(needed, ", "), fix)
	}

	r := &MoveReport{Report: Report{allSubjects: true}, unserved: map[model.Origin]bool{}, differing: map[model.Origin]bool{}}
	r.sections = []section{{"rights", explainForbidden(objects.Forbidden, cfg)}}
	if len(cfg.IngressClasses()) > 0 {
		r.addIngresses(cfg, objects)
	}
	if cfg.HasClusterServices() {
		r.addClusterServices(cfg, objects)
	}
	return r, nil
}

// addIngresses adds what lbd would make of the Ingresses.
func (r *MoveReport) addIngresses(cfg *config.Config, objects *kube.Snapshot) {
	var translator ingress.Translator
	m := translator.Translate(objects.Set, ingress.ClassesOf(cfg.Services))
	differences := translator.Differences()
	for _, settings := range objects.NginxConfigMaps {
		for _, class := range cfg.IngressClasses() {
			services := slices.DeleteFunc(slices.Clone(cfg.Services), func(s model.Service) bool { return s.IngressClass() != class })
			differences = append(differences, ingress.CompareConfigMap(settings, services)...)
		}
	}
	r.sections = append(r.sections,
		section{"classes", r.explainClasses(m, objects, cfg)},
		section{"problems", r.explainProblems(m, objects.Forbidden)},
		section{"differences", r.explainDifferences(differences)})
}

// uncheckedWithout says, for each kind of Kubernetes object, what cannot be checked of Ingresses if the user may not list that
// kind.
var uncheckedWithout = map[model.Kind]string{
	model.KindSecret:    "certificates and passwords are not checked",
	model.KindConfigMap: "neither ingress-nginx's own settings nor the ConfigMaps that annotations name are checked",
	"IngressClass":      "the default class is not known",
	model.KindPolicy:    "retry budgets are not checked",
}

func explainForbidden(kinds []kube.UnreadKind, cfg *config.Config) (found []finding) {
	for _, k := range kinds {
		effect := "those, and the objects that need them, are not checked"
		if len(cfg.IngressClasses()) > 0 {
			effect = cmp.Or(uncheckedWithout[k.Kind], effect)
		}
		found = append(found, unchecked("this user may not list %s in all namespaces, so %s", k.Resource, effect))
	}
	return found
}

// explainClasses counts the Ingresses of the classes that the config serves, and names the Ingresses that lbd would
// leave alone.
func (r *MoveReport) explainClasses(m *model.Model, objects *kube.Snapshot, cfg *config.Config) (found []finding) {
	taken := map[string]bool{}
	for _, class := range cfg.IngressClasses() {
		for _, o := range m.RouteTables[class].Objects {
			taken[o.String()] = true
		}
		found = append(found, fine("Ingresses of the class %s: %d", class, len(m.RouteTables[class].Objects)))
	}
	r.checked = append(r.checked, fmt.Sprintf("Ingresses checked: %d.", len(taken)))

	undecided := slices.ContainsFunc(cfg.Services, func(s model.Service) bool {
		return s.IngressClass() != "" && ingress.FollowsDefaultClass(s.L7.Ingress.Settings)
	})
	others := map[string][]string{}
	for _, o := range objects.AllIngresses {
		origin, class := model.Origin{Kind: model.KindIngress, Namespace: o.Namespace, Name: o.Name}, *o.Spec.IngressClassName
		switch {
		case taken[origin.String()], class == "" && !undecided:
		case class == "":
			r.differing[origin] = true
			found = append(found, warning("no class is named, and none of lbd's is the default, so lbd would not serve it").about(subjectOf(origin)).
				fixedBy(`Add watch-ingress-without-class to l7.ingress.settings, as "true" if ingress-nginx serves it and otherwise as "false".`))
		default:
			others[class] = append(others[class], origin.String())
		}
	}
	for _, class := range slices.Sorted(maps.Keys(others)) {
		f := note("lbd would leave the class %s alone: %s", class, list(others[class]))
		if len(taken) == 0 {
			f.level, f.fix = levelProblem, "Nothing was checked. Put the class that is to move in l7.ingress.class."
		}
		found = append(found, f)
	}
	return merged(found)
}

// followsFrom reports whether a problem's cause lies in an object of a kind that was not read.
func followsFrom(p model.Problem, unread []kube.UnreadKind) bool {
	return slices.ContainsFunc(unread, func(k kube.UnreadKind) bool { return k.Kind == p.About })
}

// explainProblems gives a finding for each of the translator's problems, except for those about objects that could not be read.
func (r *MoveReport) explainProblems(m *model.Model, forbidden []kube.UnreadKind) (found []finding) {
	refusing := map[model.Origin]bool{}
	for _, table := range m.RouteTables {
		for _, o := range table.Unserved {
			refusing[o] = true
		}
		for _, route := range table.Routes {
			refusing[route.Origin] = refusing[route.Origin] || route.Unserved()
		}
	}
	problems := slices.DeleteFunc(slices.Clone(m.Problems), func(p model.Problem) bool { return followsFrom(p, forbidden) })
	for _, p := range problems {
		f := finding{level: levelWarning, cause: p.Cause, fix: sentence(p.Fix)}.about(subjectOf(p.Object))
		switch {
		case p.ChangesNothing():
			f.level = levelNote
		case refusing[p.Object]:
			f.level, r.unserved[p.Object] = levelProblem, true
		default:
			r.differing[p.Object] = true
		}
		found = append(found, f)
	}
	return merged(found)
}

func (r *MoveReport) explainDifferences(differences []ingress.Difference) (found []finding) {
	for _, d := range differences {
		if !r.unserved[d.Object] {
			r.differing[d.Object] = true
		}
		found = append(found, warning("%s", d.Cause).about(subjectOf(d.Object)).fixedBy(sentence(d.Fix)))
	}
	return merged(found)
}

func subjectOf(o model.Origin) string {
	return string(o.Kind) + " " + strings.TrimPrefix(o.String(), "/")
}
