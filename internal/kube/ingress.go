package kube

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	gatewayx "sigs.k8s.io/gateway-api/apisx/v1alpha1"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube/ingress"
)

// neverCertificates are the types of Secret that the API need not even send. Any other
// may hold a certificate: ingress-nginx goes by the keys, and takes an Opaque one.
var neverCertificates = []corev1.SecretType{
	"helm.sh/release.v1", corev1.SecretTypeServiceAccountToken, corev1.SecretTypeBootstrapToken,
	corev1.SecretTypeDockercfg, corev1.SecretTypeDockerConfigJson, corev1.SecretTypeBasicAuth, corev1.SecretTypeSSHAuth,
}

// ingressSide is all that l7.ingress adds to a client.
type ingressSide struct {
	ingresses *store[*networkingv1.Ingress, networkingv1.Ingress]
	services  *store[*corev1.Service, corev1.Service]
	slices    *store[*discoveryv1.EndpointSlice, discoveryv1.EndpointSlice]
	secrets   *store[*corev1.Secret, corev1.Secret]
	policies  *store[*gatewayx.XBackendTrafficPolicy, gatewayx.XBackendTrafficPolicy]

	standings *store[*networkingv1.Ingress, standing]

	secretInformer, policyInformer *informer

	reported       atomic.Pointer[ingress.Result]
	events, status *writer
	// writesStatus is false if no class has an address to write.
	writesStatus bool
}

// followIngresses adds the informers and writers for cfg's classes to c.
func followIngresses(c *Client, cfg *config.Config) *ingressSide {
	classes := cfg.IngressClasses()
	var unwanted []string
	for _, t := range neverCertificates {
		unwanted = append(unwanted, "type!="+string(t))
	}
	s := &ingressSide{
		ingresses: trimmed(c, func(o *networkingv1.Ingress) *networkingv1.Ingress {
			if !slices.Contains(classes, ingress.ClassOf(o)) {
				return nil
			}
			return trimIngress(o)
		}),
		services: trimmed(c, trimService), slices: trimmed(c, trimSlice),
		secrets: trimmed(c, trimSecret), policies: trimmed(c, trimPolicy),

		secretInformer: &informer{resource: secrets, fields: strings.Join(unwanted, ","), resumes: true, without: "the Ingresses' certificates are not followed"},
		policyInformer: &informer{resource: policies, resumes: true, without: "retry budgets are not followed"},
	}
	status := newStatusWriter(cfg)
	s.events, s.status, s.standings = newEventWriter().writer, status.writer, status.standings
	s.writesStatus = status.writesAny()

	c.inform(&informer{resource: ingresses, resumes: true}, s.standings, s.ingresses)
	c.inform(&informer{resource: services, resumes: true}, s.services)
	c.inform(&informer{resource: endpointSlices, selector: discoveryv1.LabelServiceName, resumes: true}, s.slices)
	c.inform(s.secretInformer, s.secrets)
	c.inform(s.policyInformer, s.policies)
	c.writers = []*writer{s.events, s.status}
	return s
}

func trimmed[V any, O interface {
	*V
	object
}](c *Client, trim func(O) *V) *store[O, V] {
	return &store[O, V]{keep: func(o O, _ *V) *V { return trim(o) }, changed: c.changed}
}

// IngressObjects returns what the cluster holds for the config's classes, with only the
// fields that lbd reads. Nothing in it may be changed. An object stays the same pointer
// until one of those fields differs; see [SameObjects].
//
// It is not ok without l7.ingress, or until every kind has been listed whole. Secrets
// and policies that the API refuses hold nothing up, and are nil until
// they have been listed; see [Client.Shortfalls].
func (c *Client) IngressObjects() (objects ingress.Objects, ok bool) {
	s := c.ingress
	if s == nil {
		return objects, false
	}
	// The contacts come first, since a list is stored before its contact is.
	noSecrets, noPolicies := c.goesWithout(s.secretInformer), c.goesWithout(s.policyInformer)
	if fill(&objects.Ingresses, s.ingresses.all()) && fill(&objects.Services, s.services.all()) &&
		fill(&objects.EndpointSlices, s.slices.all()) &&
		(fill(&objects.Secrets, s.secrets.all()) || noSecrets) && (fill(&objects.Policies, s.policies.all()) || noPolicies) {
		return objects, true
	}
	return ingress.Objects{}, false
}

func fill[T any](to, from *[]T) bool {
	if from != nil {
		if *to = *from; *to == nil {
			*to = []T{}
		}
	}
	return from != nil
}

// goesWithout reports whether the API has ever refused the informer its objects.
func (c *Client) goesWithout(i *informer) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return i.refused
}

// AwaitsIngresses reports whether the first attempt to list the objects is still under way.
func (c *Client) AwaitsIngresses() bool {
	if _, ok := c.IngressObjects(); ok || c.ingress == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return errors.Is(c.trouble(), errConnecting) && c.outage.began.IsZero()
}

// SameObjects reports, in constant time, whether nothing changed between two results
// of [Client.IngressObjects].
func SameObjects(a, b ingress.Objects) bool {
	return same(a.Ingresses, b.Ingresses) && same(a.Services, b.Services) && same(a.EndpointSlices, b.EndpointSlices) &&
		same(a.Secrets, b.Secrets) && same(a.Policies, b.Policies)
}

func same[T any](a, b []T) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// Report takes the result that is now in force, and never blocks. In time, each of its
// problems has an Event, and each Ingress that it serves the listen addresses of its class.
// Nothing is written until [Client.IngressObjects] is ok. A new client needs a new call.
func (c *Client) Report(result *ingress.Result) {
	if s := c.ingress; s != nil && s.reported.Swap(result) != result {
		s.events.wake()
		s.status.wake()
	}
}
