package l7

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	forwardedFor   = "x-forwarded-for"
	forwardedHost  = "x-forwarded-host"
	forwardedProto = "x-forwarded-proto"
	realIP         = "x-real-ip"
	// proxyHeader becomes HTTP_PROXY under CGI, and would redirect the application's own requests.
	proxyHeader = "proxy"
)

// isOriginHeader reports whether applications take a header for a proxy's word on where a request came from.
func isOriginHeader(name string) bool {
	switch name {
	case "forwarded", "forwarded-for", "x-forwarded", "x-forwarded-by", "x-forwarded-server",
		// The client's address.
		forwardedFor, realIP, "x-original-for", "x-original-forwarded-for", "x-forwarded-client-ip", "x-client-ip", "client-ip",
		"true-client-ip", "x-true-client-ip", "x-cluster-client-ip", "x-originating-ip", "x-remote-ip", "x-remote-addr", "remote-addr",
		"proxy-client-ip", "wl-proxy-client-ip", "cf-connecting-ip", "cf-connecting-ipv6", "cf-pseudo-ipv4", "fastly-client-ip",
		"fly-client-ip", "cloudfront-viewer-address", "x-azure-clientip", "x-azure-socketip", "x-appengine-remote-addr",
		"x-appengine-user-ip", "x-envoy-external-address", "x-envoy-internal",
		// The scheme.
		forwardedProto, "x-forwarded-protocol", "x-forwarded-scheme", "x-forwarded-ssl", "x-scheme", "x-url-scheme",
		"x-original-proto", "front-end-https", "x-arr-ssl", "cf-visitor", "fastly-ssl", "cloudfront-forwarded-proto",
		// The rest of the URL that the client asked for.
		forwardedHost, "x-forwarded-port", "x-forwarded-prefix", "x-original-host", "x-original-forwarded-host", "x-host",
		"x-forwarded-uri", "x-original-url", "x-original-uri", "x-rewrite-url", "x-script-name",
		// The client's certificate.
		"client-cert", "client-cert-chain", "x-forwarded-client-cert", "x-forwarded-tls-client-cert", "x-forwarded-tls-client-cert-info",
		"ssl-client-cert", "ssl-client-verify", "ssl-client-subject-dn", "ssl-client-issuer-dn", "x-client-cert", "x-client-verify", "x-ssl-cert",
		"x-arr-clientcert":
		return true
	}
	return strings.HasPrefix(name, "x-ssl-client-") || strings.HasPrefix(name, "x-amzn-mtls-")
}

// withDashes respells a name as CGI and its heirs read it: to them, all punctuation is alike.
func withDashes(name string) string {
	for i := range len(name) {
		if c := name[i]; !isPlain(rune(c)) {
			return strings.Map(func(r rune) rune {
				if isPlain(r) {
					return r
				}
				return '-'
			}, name)
		}
	}
	return name
}

func isPlain(r rune) bool { return 'a' <= r && r <= 'z' || r == '-' || '0' <= r && r <= '9' }

// withoutClaims drops every header about the origin, in any spelling.
func withoutClaims(fields stream.Fields) stream.Fields {
	return slices.DeleteFunc(fields, func(f stream.Field) bool { return f.Name == proxyHeader || isOriginHeader(withDashes(f.Name)) })
}

// withoutRespelledClaims drops those that a proxy would have taken for other headers, and so let through.
func withoutRespelledClaims(fields stream.Fields) stream.Fields {
	return slices.DeleteFunc(fields, func(f stream.Field) bool {
		name := withDashes(f.Name)
		return name == proxyHeader || name != f.Name && isOriginHeader(name)
	})
}

// networks holds the addresses of trusted proxies.
type networks []netip.Prefix

func (n networks) contain(addr netip.Addr) bool {
	return slices.ContainsFunc(n, func(network netip.Prefix) bool { return network.Contains(addr) })
}

// origin is what backends are told of a client.
type origin struct {
	// addr is zero, and address empty, if it has no IP address.
	addr            netip.Addr
	address, scheme string
	// proxies is nil unless the client is one of them.
	proxies networks
}

func originOf(conn net.Conn, s *service) origin {
	o := origin{scheme: "http", addr: addressOf(conn.RemoteAddr()).Addr().WithZone("")}
	if s.TLS != nil {
		o.scheme = "https"
	}
	if o.addr.IsValid() {
		o.address = o.addr.String()
	}
	o.proxies = o.trust(s)
	return o
}

// trust returns the service's trusted proxies, if the client is among them.
func (o *origin) trust(s *service) networks {
	if networks(s.TrustedProxies).contain(o.addr) {
		return s.TrustedProxies
	}
	return nil
}

// requestOrigin is where a request came from, by the word of any trusted proxies.
type requestOrigin struct {
	client netip.Addr
	// secure means that it was made over TLS.
	secure bool
}

// stamp replaces what a request claims about its origin with what is known.
func (o *origin) stamp(head *stream.Head) requestOrigin {
	client, chain, host, scheme := o.addr, o.address, head.Authority, o.scheme
	if o.proxies == nil {
		head.Fields = withoutClaims(head.Fields)
	} else {
		head.Fields = withoutRespelledClaims(head.Fields)
		earlier := head.Fields.Take(forwardedFor)
		named := o.proxies.clientIn(earlier)
		// Cloud balancers add to X-Forwarded-For, but pass on a client's own X-Real-IP.
		if claimed := head.Fields.Take(realIP); claimed != "" {
			if named.IsValid() {
				claimed = named.String()
			}
			head.Fields = append(head.Fields, stream.Field{Name: realIP, Value: claimed})
		}
		client = cmp.Or(named, client)
		host, scheme = cmp.Or(head.Fields.Take(forwardedHost), host), cmp.Or(head.Fields.Take(forwardedProto), scheme)
		if earlier != "" {
			chain = earlier + ", " + chain
		}
	}
	for _, field := range [stream.SpareFields]stream.Field{
		{Name: forwardedFor, Spelling: "X-Forwarded-For", Value: chain},
		{Name: forwardedHost, Spelling: "X-Forwarded-Host", Value: host},
		{Name: forwardedProto, Spelling: "X-Forwarded-Proto", Value: scheme},
	} {
		if field.Value != "" {
			head.Fields = append(head.Fields, field)
		}
	}
	first, _, _ := strings.Cut(scheme, ",")
	return requestOrigin{client, strings.EqualFold(first, "https") || strings.EqualFold(first, "wss")}
}

// clientIn returns the last address of an X-Forwarded-For that is no trusted proxy's. The client
// may have written those before it. Some proxies add a port.
func (n networks) clientIn(chain string) (client netip.Addr) {
	for chain != "" {
		comma := strings.LastIndexByte(chain, ',')
		hop := strings.TrimSpace(chain[comma+1:])
		chain = chain[:max(comma, 0)]

		addr, err := netip.ParseAddr(hop)
		if withPort, portErr := netip.ParseAddrPort(hop); portErr == nil {
			addr, err = withPort.Addr(), nil
		}
		if err != nil {
			break
		}
		client = addr.Unmap().WithZone("")
		if !n.contain(client) {
			break
		}
	}
	return client
}
