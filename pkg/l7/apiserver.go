package l7

import (
	"net/http"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
	"github.com/lbd/lbd/pkg/l7/internal/watch"
)

// Watches and the shutdown notice concern kube-apiservers alone. This file decides
// which pools and responses are theirs, since any application may use the same paths.

// declaredAPIServers reports whether the config says that the backends are kube-apiservers.
func (p *pool) declaredAPIServers() bool {
	return p != nil && (p.apiServers || p.frontProxy || p.rebalances[watches])
}

// ofAPIServers reports whether a request that looks like a watch is to be sent as one.
func (p *pool) ofAPIServers() bool { return p.declaredAPIServers() || p.seenAuditID.Load() }

// fromAPIServer reports whether a response is a kube-apiserver's. Unless the config says so for the whole pool,
// each response is judged by itself: a dashboard may pass some requests on to an apiserver, and answer others.
func (x *exchange) fromAPIServer(response *stream.Head) bool {
	return x.pool().declaredAPIServers() || hasAuditID(response)
}

// hasAuditID looks for the header that kube-apiserver sets before any other filter runs.
func hasAuditID(response *stream.Head) bool { return response.Fields.Get("audit-id") != "" }

// askUncompressed changes a watch's request so that its events can be read.
func (x *exchange) askUncompressed() {
	if watch.InvitesCompression(x.head) {
		x.head = watch.Uncompressed(x.head)
	}
}

// noteResponse looks at the head of a response with a body, and begins to follow it if it is a watch.
// It reports whether it has sent the request again, which it does for a watch that came compressed.
func (a *attempt) noteResponse(response *stream.Head) (resent bool) {
	x, w := a.exchange, a.exchange.client.worker
	custom := watch.CustomOf(x.head.Target)
	if custom != (watch.Custom{}) && response.Status < http.StatusMultipleChoices && x.fromAPIServer(response) {
		if endpoint := w.plan.endpoints[a.backend]; endpoint != nil {
			endpoint.customResources.add(custom, w.Now())
		}
	}
	if response.Status != http.StatusOK || !watch.IsRequest(x.head) {
		return false
	}
	if !x.fromAPIServer(response) {
		a.countAs(shortRequests)
		return false
	}

	if pool := x.pool(); pool != nil && hasAuditID(response) {
		pool.seenAuditID.Store(true)
	}
	if watch.IsCompressed(response) && watch.InvitesCompression(x.head) {
		// The request left before the pool was known. A watch changes nothing, so it can be repeated.
		if step := x.decide(stream.Unsent, false); step != policy.Stop {
			a.abandon(http2.ErrCodeCancel)
			x.take(step, nil)
			return true
		}
	}
	a.countAs(watches)
	if follower := watch.Follow(x.head, response, w.Now()); follower != nil && x.body.absent {
		a.watch = &openWatch{Follower: follower, attempt: a, custom: custom.Clone()}
		w.watches[a.watch] = struct{}{}
	}
	return false
}
