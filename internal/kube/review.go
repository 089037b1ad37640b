package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/lbd/lbd/internal/model"
)

// Right is a thing that the API may allow, as a SelfSubjectAccessReview words it.
type Right struct {
	Verb        string `json:"verb"`
	Group       string `json:"group"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource,omitempty"`
	// Namespace is empty for all of them.
	Namespace string `json:"namespace"`
	// Without says what is lost for lack of it. It is empty if lbd cannot do without.
	Without string `json:"-"`
}

// Rights returns what the client needs to follow its config, and what it needs
// besides to write drain requests.
func (c *Client) Rights() (follow, drain []Right) {
	add := func(to []Right, right Right, r resource, verbs ...string) []Right {
		for _, verb := range verbs {
			if right.Verb, right.Group, right.Resource = verb, r.group.Group, r.plural; !slices.Contains(to, right) {
				to = append(to, right)
			}
		}
		return to
	}
	for _, i := range c.informers {
		follow = add(follow, Right{Namespace: i.namespace, Without: i.without}, i.resource, "list", "watch")
	}
	if c.ingress != nil {
		if c.ingress.writesStatus {
			follow = add(follow, Right{Subresource: "status", Without: "Ingresses show no address"}, ingresses, "patch")
		}
		follow = add(follow, Right{Without: "a bad object gets no Event"}, events, "get", "create", "patch")
	}
	for _, namespace := range slices.Sorted(maps.Keys(c.drains)) {
		drain = add(drain, Right{Namespace: namespace}, leases, "create", "patch", "delete")
	}
	return follow, drain
}

// Review asks the API which of the rights the client lacks, and what it calls the
// client. An API before 1.28 gives no name.
func (c *Client) Review(ctx context.Context, rights []Right) (user string, lacking []Right, err error) {
	err = c.call(ctx, func(ctx context.Context, l *link) error {
		lacking = nil
		for _, right := range rights {
			verdict, err := l.review(ctx, "authorization.k8s.io/v1/selfsubjectaccessreviews", &reviewSpec{right})
			if err != nil {
				return err
			}
			if !verdict.Allowed {
				lacking = append(lacking, right)
			}
		}
		self, _ := l.review(ctx, "authentication.k8s.io/v1/selfsubjectreviews", nil)
		user = self.UserInfo.Username
		return nil
	})
	return user, lacking, err
}

// The reviews' own types would link in two more API groups.
type (
	reviewSpec struct {
		ResourceAttributes Right `json:"resourceAttributes"`
	}
	reviewStatus struct {
		Allowed  bool `json:"allowed"`
		UserInfo struct {
			Username string `json:"username"`
		} `json:"userInfo"`
	}
	review struct {
		Spec   *reviewSpec  `json:"spec,omitempty"`
		Status reviewStatus `json:"status,omitzero"`
	}
)

// review stores nothing in the cluster. The path implies the object's kind.
func (l *link) review(ctx context.Context, path string, spec *reviewSpec) (reviewStatus, error) {
	question, _ := json.Marshal(review{Spec: spec}) // it holds only strings
	result := l.clients[leases.group].Post().AbsPath("/apis", path).MaxRetries(0).
		SetHeader("Content-Type", "application/json").Body(question).Do(ctx)
	if err := result.Error(); err != nil {
		return reviewStatus{}, err
	}
	text, err := result.Raw()
	var answer review
	err = cmp.Or(err, json.Unmarshal(text, &answer))
	return answer.Status, err
}

// HasPolicyCRD asks whether the API serves XBackendTrafficPolicies.
func (c *Client) HasPolicyCRD(ctx context.Context) (served bool, err error) {
	err = c.call(ctx, func(ctx context.Context, l *link) (err error) {
		served, err = l.serves(ctx, policies)
		return err
	})
	return served, err
}

// ListEndpoints reads a Service's slices once, for a client that does not run.
func (c *Client) ListEndpoints(ctx context.Context, e model.Endpoints) (Membership, error) {
	var list discoveryv1.EndpointSliceList
	err := c.call(ctx, func(ctx context.Context, l *link) error {
		return l.request(http.MethodGet, endpointSlices, e.Namespace).Param("labelSelector", c.endpoints[e].selector).Do(ctx).Into(&list)
	})
	if err != nil {
		return Membership{}, fmt.Errorf("list the EndpointSlices of %s/%s: %w", e.Namespace, e.Service, err)
	}
	found := make([]*discoveryv1.EndpointSlice, len(list.Items))
	for i := range list.Items {
		found[i] = &list.Items[i]
	}
	return membershipOf(found, e), nil
}

// Close ends the connections of a client that does not run.
func (c *Client) Close() { c.route.close() }
