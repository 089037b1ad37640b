package l7

import (
	"errors"
	"net/http"
	"net/netip"
	"slices"
)

// SourceRanges is a [Filter] that answers 403 to some clients. Behind one of [Service.TrustedProxies],
// the client is the one that X-Forwarded-For names.
//
// It is a guard: it also applies to a request whose path, as the client wrote it, matches its route.
// A service with a guard answers 400 to a path that servers resolve in different ways, such as "/a//../b".
type SourceRanges struct {
	// Allow, unless empty, holds the only clients that pass.
	Allow []netip.Prefix
	// Deny holds those that do not, whatever Allow says.
	Deny []netip.Prefix
}

var forbiddenSource = ownResponse(http.StatusForbidden, grpcPermissionDenied, "the client's address may not use this route")

func (s SourceRanges) prepare(*Route) (filter, error) {
	allow, deny := networks(slices.Clone(s.Allow)), networks(slices.Clone(s.Deny))
	if slices.ContainsFunc(slices.Concat(allow, deny), func(p netip.Prefix) bool { return !p.IsValid() }) {
		return filter{}, errors.New("a source range is no valid prefix")
	}
	onRequest := func(x *exchange) {
		if client := x.origin.client; deny.contain(client) || len(allow) > 0 && !allow.contain(client) {
			x.reply(forbiddenSource, nil)
		}
	}
	return filter{onRequest: onRequest, guards: true}, nil
}
