package admin

// Source says where a route, a pool or a retry budget came from.
type Source string

// The sources.
const (
	FromFile    Source = "file"
	FromIngress Source = "ingress"
	FromPolicy  Source = "policy"
	FromDefault Source = "default"
)

// Ingress sums up the Ingresses of the services' classes.
type Ingress struct {
	// Listed is false until the API has listed them since the last start or reload.
	// The routes are then those that it gave before.
	Listed    bool `json:"listed"`
	Ingresses int  `json:"ingresses"`
	// Unserved holds those that a problem keeps from serving anything.
	Unserved []Unserved `json:"unserved"`
	Problems []Problem  `json:"problems"`
}

// Unserved is an Ingress, as "namespace/name", and why lbd does not serve it.
type Unserved struct {
	Ingress string `json:"ingress"`
	Cause   string `json:"cause"`
}

// Problem is what an object is told in an Event.
type Problem struct {
	Kind string `json:"kind"`
	// Object is "namespace/name".
	Object  string `json:"object"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}
