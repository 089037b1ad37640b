package admin

import "net/netip"

// L7 is the part of a service that is proxied as HTTP.
type L7 struct {
	// It takes Percent of the flows from Sources, or from anywhere if that is empty.
	Sources []netip.Prefix `json:"sources,omitempty"`
	Percent int            `json:"percent"`
	TLS     bool           `json:"tls"`
	Balance string         `json:"balance"`
	// IngressClass is empty if the file holds all the routes.
	IngressClass string `json:"ingressClass,omitempty"`
	// Pools names the service's own pool, and then those of its routes.
	Pools  []string `json:"pools"`
	Routes []Route  `json:"routes"`
	// Responses leaves out backends that have left their pool. Latencies covers all.
	Responses []Responses `json:"responses"`
	Latencies []Latency   `json:"latencies"`
	// GoAways counts the clients that were asked to reconnect, by reason.
	GoAways map[string]uint64 `json:"goaways"`
	// WatchMoves counts the watches that were ended so as to move them, by reason.
	WatchMoves map[string]uint64 `json:"watchMoves"`
}

// Route is one from the file or from an Ingress.
type Route struct {
	Name string `json:"name"`
	// Source is [FromFile] or [FromIngress], and Ingress then "namespace/name".
	Source      Source `json:"source"`
	Ingress     string `json:"ingress,omitempty"`
	Host        string `json:"host,omitempty"`
	Path        string `json:"path,omitempty"`
	PathPrefix  string `json:"pathPrefix,omitempty"`
	PathStart   string `json:"pathStart,omitempty"`
	PathPattern string `json:"pathPattern,omitempty"`
	// RequireTLS is true if it redirects cleartext requests.
	RequireTLS bool `json:"requireTLS,omitempty"`
	// Unserved is true if it answers 503 in place of an Ingress that lbd cannot serve.
	Unserved bool    `json:"unserved,omitempty"`
	Pool     string  `json:"pool"`
	Canary   *Canary `json:"canary,omitempty"`
	// Retries is how many may follow a request's first try.
	Retries int `json:"retries"`
}

// Canary is where a route diverts some requests, and by what.
type Canary struct {
	Pool        string `json:"pool"`
	Weight      int    `json:"weight"`
	WeightTotal int    `json:"weightTotal"`
	Header      string `json:"header,omitempty"`
	Cookie      string `json:"cookie,omitempty"`
	// Suspended is true while Pool has no ready backend and the route's own has.
	Suspended bool `json:"suspended"`
	// EffectiveWeight is the one in force: Weight, or 0 while Pool gets no requests.
	EffectiveWeight int `json:"effectiveWeight"`
	// Ingress is "namespace/name", or empty for a canary in the file.
	Ingress string `json:"ingress,omitempty"`
}

// Destination is where requests were sent.
type Destination struct {
	// Route is empty for those that matched none, and Pool too if they got 404 or
	// were refused before routing.
	Route  string `json:"route"`
	Pool   string `json:"pool"`
	Canary bool   `json:"canary"`
}

// Responses counts the requests of a leg that ended alike.
type Responses struct {
	Destination
	// Backend is the name of the last one tried, or empty if none was.
	Backend string `json:"backend"`
	Code    int    `json:"code"`
	Count   uint64 `json:"count"`
}

// Latency is a histogram of how long a leg's responses took to begin.
type Latency struct {
	Destination
	Count uint64 `json:"count"`
	// Seconds is the sum over all.
	Seconds float64  `json:"seconds"`
	Buckets []Bucket `json:"buckets"`
}

// Bucket counts the responses that began within so many seconds.
type Bucket struct {
	Seconds float64 `json:"seconds"`
	Count   uint64  `json:"count"`
}

// Retries counts a pool's second and later tries.
type Retries struct {
	// Retried were within the budget, and Denied were not.
	Retried uint64 `json:"retried"`
	Denied  uint64 `json:"denied"`
	// Resent had provably not run, and needed no budget.
	Resent uint64 `json:"resent"`
}

// RetryBudget is a pool's. Retries may be Percent of the tries in an interval, or else
// MinRetries in another.
type RetryBudget struct {
	Percent            int     `json:"percent"`
	IntervalSeconds    float64 `json:"intervalSeconds"`
	MinRetries         int     `json:"minRetries"`
	MinIntervalSeconds float64 `json:"minIntervalSeconds"`
	// Source is [FromDefault], [FromFile] or [FromPolicy], and Policy then "namespace/name".
	Source Source `json:"source"`
	Policy string `json:"policy,omitempty"`
}
