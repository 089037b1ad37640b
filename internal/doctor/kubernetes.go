package doctor

import (
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/lbd/lbd/internal/model"
)

func checkKubernetes(_ context.Context, e *environment) (found []finding) {
	if e.Kubernetes == nil {
		return nil
	}
	c := e.cluster()
	switch {
	case c.setUpErr != nil && len(e.denied) > 0:
		return []finding{unchecked("this user cannot read lbd's credentials; %s", needsRoot)}
	case c.setUpErr != nil:
		return problemsFromError(c.setUpErr)
	case len(c.watchRights) == 0:
		return []finding{fine("not in use, since no pool has lease or endpoints, no service has l7.ingress, and gateways and loadBalancers are off")}
	case c.err != nil:
		return []finding{e.explainAPIError(c.err)}
	}

	found = c.checkRights()
	if running := e.status.Kubernetes; running != nil && running.Error != "" && found[0].level == levelFine {
		found = append(found, warning("the running lbd reports: %s", running.Error).
			fixedBy("If that is from before a change to the file or the credentials, run:", e.command("reload")))
	}
	if c.objectsErr != nil {
		found = append(found, unchecked("cannot check the cluster's Gateways and Services: %v", c.objectsErr))
	}
	switch {
	case c.policies:
		found = append(found, fine("the CRD of %s is installed", model.KindPolicy))
	case len(e.IngressClasses()) > 0:
		found = append(found, fine("the CRD of %s is not installed, so each Ingress's Service has the default retry budget", model.KindPolicy))
	}
	for _, p := range e.Pools {
		if p.Endpoints == nil {
			continue
		}
		membership, listed := c.endpoints[*p.Endpoints]
		found = append(found, problemsFromError(membership.Err)...)
		if listed && membership.Err == nil && len(membership.Endpoints) == 0 {
			found = append(found, problem("the Service %s/%s has no endpoints, or does not exist", p.Endpoints.Namespace, p.Endpoints.Service).
				warnOnlyIf(len(p.Backends) > 0).about("pool "+p.Name).
				fixedBy("Start its pods, or correct the pool's endpoints key. These exist:", "kubectl get endpointslices -n "+shellQuote(p.Endpoints.Namespace)))
		}
	}
	return found
}

func (e *environment) explainAPIError(err error) finding {
	cause, _, _ := strings.Cut(err.Error(), "; ")
	f := problem("the API does not answer lbd: %s", cause)
	switch {
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		return problem("the API does not accept lbd's credentials: %s", cause).fixedBy("Renew those in the kubeconfig.")
	case strings.Contains(cause, "x509:"):
		return f.fixedBy("Correct the kubeconfig's certificate-authority, or its tls-server-name.")
	case e.Kubernetes.Pool == "" && !e.running() && e.serviceAt(e.apiAddress()) != nil:
		return unchecked("the kubeconfig's server is lbd's own address; start lbd, or name the apiservers' pool in kubernetes.pool")
	case e.Kubernetes.Pool != "":
		return f.fixedBy(fmt.Sprintf("Start one of the apiservers in the pool %s. Until then, lbd relies on its probes alone.", e.Kubernetes.Pool))
	}
	return f.fixedBy("Start the apiserver, or correct the kubeconfig's server. Until then, lbd relies on its probes alone.")
}
