package policy

import (
	"encoding/hex"
	"net"
	"path"
	"strings"
)

func hostName(authority string) string {
	if strings.Contains(authority, ":") {
		if host, _, err := net.SplitHostPort(authority); err == nil {
			authority = host
		}
	}
	return strings.ToLower(strings.Trim(strings.TrimSuffix(authority, "."), "[]"))
}

// cleanPath reads a target as a backend is likely to, so that "/a/../b" and
// "/%62" cannot slip past a route for "/b".
func cleanPath(target string) string {
	p, _, _ := strings.Cut(target, "?")
	p, _, _ = strings.Cut(p, "#")
	if strings.Contains(p, "%") {
		p = unescape(p)
	}
	if !strings.Contains(p, "/.") && !strings.Contains(p, "//") {
		return p
	}
	cleaned := path.Clean(p)
	if strings.HasSuffix(p, "/") && cleaned != "/" {
		cleaned += "/"
	}
	return cleaned
}

// unescape passes over a bad escape, where url.PathUnescape would decode nothing.
func unescape(p string) string {
	decoded := make([]byte, 0, len(p))
	for i := 0; i < len(p); i++ {
		c := p[i]
		if c == '%' && i+2 < len(p) {
			var value [1]byte
			if _, err := hex.Decode(value[:], []byte(p[i+1:i+3])); err == nil { // Its error takes no memory.
				c, i = value[0], i+2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

// OverTLS returns the URL of a cleartext request's target on its host's usual port for TLS.
func OverTLS(authority, target string) string {
	if colon := strings.LastIndexByte(authority, ':'); colon > strings.LastIndexByte(authority, ']') {
		authority = authority[:colon]
	}
	if !strings.HasPrefix(target, "/") {
		target = "/"
	}
	return "https://" + authority + target
}
