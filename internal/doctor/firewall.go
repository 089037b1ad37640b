package doctor

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"slices"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/preflight"
)

// checkFirewall finds the services that admit clients which the node's firewall would block.
func checkFirewall(_ context.Context, e *environment) (found []finding) {
	for _, s := range e.Services {
		found = append(found, checkAllowedFamilies(s)...)
	}
	if !e.usesKernel() {
		return found
	}
	bypasses, err := preflight.Bypasses(e.Config)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return append(found, unchecked("this user cannot read the node's firewall; %s", needsRoot))
	case err != nil:
		return append(found, warning("cannot judge the node's firewall (%v), so lbd will refuse a new service that has no allow", err).fixedBy(sentence(preflight.AllowAdvice)))
	}
	for _, b := range bypasses {
		f := warning("%v, and the service has no allow, so every client gets through", b)
		if b.Refused {
			f = problem("%v, so lbd will refuse this new service until it has allow", b)
		}
		found = append(found, f.about(b.Service).fixedBy(sentence(preflight.AllowAdvice)))
	}
	return orElse(found, fine("no service bypasses a rule without stating allow"))
}

// checkAllowedFamilies finds a listen address that allow closes to every client.
func checkAllowedFamilies(s model.Service) []finding {
	for _, listen := range s.Listen {
		if len(s.Allow) > 0 && !slices.ContainsFunc(s.Allow, func(p netip.Prefix) bool { return p.Addr().Is4() == listen.Addr().Is4() }) {
			return []finding{warning("allow has no network of the family of %v, so no client can connect there", listen).about(s.Name).
				fixedBy("Add its clients' networks to allow, or remove that listen address.")}
		}
	}
	return nil
}
