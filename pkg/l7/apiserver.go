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
	return p != nil && (p.apiServers || p.frontProxy || p.levels[watches])
}

// ofAPIServers reports whether a request that looks like a watch is to be sent as one.
func (p *pool) ofAPIServers() bool { return p.declaredAPIServers() || p.seenAuditID.Load() }

// fromAPIServer judges each response of an undeclared pool by itself. A dashboard may
// pass some requests on to an apiserver, and answer others.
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

// noteResponse learns what moving watches takes, from the head of a response with a body.
// It reports whether it has sent the request again.
func (t *try) noteResponse(response *stream.Head) (resent bool) {
	x, w := t.exchange, t.exchange.client.worker
	custom := watch.CustomOf(x.head.Target)
	if custom != (watch.Custom{}) && response.Status < http.StatusMultipleChoices && x.fromAPIServer(response) {
		if target := w.plan.targets[t.backend]; target != nil {
			target.customs.add(custom, w.Now())
		}
	}
	if response.Status != http.StatusOK || !watch.IsRequest(x.head) {
		return false
	}
	if !x.fromAPIServer(response) {
		t.countAs(shortRequests)
		return false
	}

	if pool := x.pool(); pool != nil && hasAuditID(response) {
		pool.seenAuditID.Store(true)
	}
	if watch.IsCompressed(response) && watch.InvitesCompression(x.head) {
		// The request left before the pool was known. A watch changes nothing, so it can be repeated.
		if step := x.decide(stream.Unsent, false); step != policy.Stop {
			t.abandon(http2.ErrCodeCancel)
			x.take(step, nil)
			return true
		}
	}
	t.countAs(watches)
	if follower := watch.Follow(x.head, response, w.Now()); follower != nil && x.body.absent {
		t.watch = &watched{Follower: follower, try: t, custom: custom.Clone()}
		w.watches[t.watch] = struct{}{}
	}
	return false
}
