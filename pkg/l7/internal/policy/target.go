package policy

import (
	"encoding/hex"
	"net"
	"net/url"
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

// SplitTarget returns a target's path, and what follows it from the "?" or "#" on.
func SplitTarget(target string) (path, rest string) {
	for i := range len(target) {
		if target[i] == '?' || target[i] == '#' {
			return target[:i], target[i:]
		}
	}
	return target, ""
}

// CleanPath reads a path as a backend is likely to, so that "/a/../b" and
// "/%62" cannot slip past a route for "/b".
func CleanPath(p string) string {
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

// AfterPrefix returns the rest of a path whose clean form begins with the prefix, percent-encoded. That is
// the client's own spelling, unless that has dot segments, which could lead out of a new prefix.
func AfterPrefix(path, prefix string) string {
	clean := CleanPath(path)
	if rest, ok := strings.CutPrefix(path, prefix); ok && clean == prefix+unescape(rest) && (rest == "" || rest[0] == '/') {
		return rest
	}
	return (&url.URL{Path: strings.TrimPrefix(clean, prefix)}).EscapedPath()
}

// QueryValue returns the first value of a parameter, decoded. Unlike url.ParseQuery it passes over bad
// escapes, and stores nothing for the other parameters.
func QueryValue(target, name string) (value string, found bool) {
	_, rest := SplitTarget(target)
	query, _, _ := strings.Cut(rest, "#")
	for pair := range strings.SplitSeq(strings.TrimPrefix(query, "?"), "&") {
		if key, value, _ := strings.Cut(pair, "="); len(key) >= len(name) && unescapeQuery(key) == name {
			return unescapeQuery(value), true
		}
	}
	return "", false
}

func unescapeQuery(text string) string { return unescape(strings.ReplaceAll(text, "+", " ")) }
