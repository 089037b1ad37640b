package l7_test

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbd/lbd/pkg/l7"
)

func TestForwardingHeadersCannotBeForged(t *testing.T) {
	pairings(t, allWires, func(t *testing.T, front, back wire) {
		r := start(t, front, back.pool("p", back.serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if all := fmt.Sprint(r.Header, r.Trailer); strings.Contains(all, "forged") {
				t.Errorf("the backend got %s", all)
			}
			fmt.Fprint(w, r.Header["X-Forwarded-For"], r.Header["X-Forwarded-Host"], r.Header["X-Forwarded-Proto"])
		})))
		request := r.request(http.MethodPost, "/", io.MultiReader(strings.NewReader("x")), "Host", "example.com",
			"X-Forwarded-For", "forged", "X-Forwarded-For", "forged too", "X_Forwarded_For", "forged",
			"X-Forwarded-Host", "forged", "X-Forwarded-Proto", "forged", "Forwarded", "for=forged")
		for _, name := range []string{
			"X-Real-IP", "X_Real_IP", "X.Real.IP", "X-Forwarded-Port", "X-Forwarded-Scheme", "X-Scheme", "Proxy", "X-Forwarded-Ssl",
			"X-Forwarded-Prefix", "True-Client-IP", "CF-Connecting-IP", "Client_IP", "X-Original-Forwarded-For", "Ssl-Client-Verify",
			"X-SSL-Client-Verify", "X-Amzn-Mtls-Clientcert", "X-Original-URL", "Remote-Addr",
		} {
			request.Header.Set(name, "forged")
		}
		request.Trailer = http.Header{"X-Forwarded-For": {"forged"}, "X-Real-Ip": {"forged"}}
		if !front.h2 {
			request.Header.Set("Connection", "X-Forwarded-For")
		}
		fetch(r.client, request).want(t, 200, "[127.0.0.1] [example.com] ["+strings.TrimSuffix(front.url(""), "://")+"]")
	})
}

func behindProxies(networks ...string) option {
	return func(r *rig) {
		r.service.TrustedProxies = nil
		for _, network := range networks {
			r.service.TrustedProxies = append(r.service.TrustedProxies, netip.MustParsePrefix(network))
		}
	}
}

func showOrigin(w http.ResponseWriter, r *http.Request) {
	r.Header.Del("User-Agent")
	fmt.Fprint(w, r.Header)
}

func TestTrustedProxiesAreBelieved(t *testing.T) {
	pairings(t, cleartext, func(t *testing.T, front, back wire) {
		r := start(t, front, back.pool("p", back.serve(t, showOrigin)), behindProxies("127.0.0.0/8", "10.0.0.0/24"))
		claims := []string{
			"Host", "inner", "X-Forwarded-For", "6.6.6.6, 203.0.113.9:4711", "X-Forwarded-For", "10.0.0.7", "X-Real-IP", "6.6.6.6",
			"X-Forwarded-Host", "outer", "X-Forwarded-Proto", "https", "X-Forwarded-Port", "443", "X_Forwarded_Proto", "forged", "Proxy", "forged",
		}
		r.get("/", claims...).want(t, 200, "map[X-Forwarded-For:[6.6.6.6, 203.0.113.9:4711, 10.0.0.7, 127.0.0.1] "+
			"X-Forwarded-Host:[outer] X-Forwarded-Port:[443] X-Forwarded-Proto:[https] X-Real-Ip:[203.0.113.9]]")
		const own = "map[X-Forwarded-For:[127.0.0.1] X-Forwarded-Host:[inner] X-Forwarded-Proto:[http]]"
		r.get("/", "Host", "inner").want(t, 200, own)

		behindProxies("10.0.0.0/24")(r) // this holds for the open connection too
		r.apply()
		r.get("/", claims...).want(t, 200, own)
	})
}

// Otherwise a proxy that ends TLS and speaks cleartext to lbd would redirect its clients for ever.
func TestOnlyATrustedProxysSchemeStopsARedirect(t *testing.T) {
	r := start(t, h1, h1.pool("p", h1.serve(t, named("page"))), withRoute(l7.Route{RequireTLS: true}))
	r.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	equal(t, "a client's claim", r.get("/", "X-Forwarded-Proto", "https").status, http.StatusPermanentRedirect)

	behindProxies("127.0.0.1/32")(r)
	r.apply()
	r.get("/", "X-Forwarded-Proto", "https").want(t, 200, "page")
	equal(t, "a proxy's cleartext client", r.get("/", "X-Forwarded-Proto", "http").status, http.StatusPermanentRedirect)
}
