package policy

import (
	"encoding/hex"
	"net"
	"net/url"
	"path"
	"strings"
)

// hostName drops the port, however malformed, as a backend may.
func hostName(authority string) string {
	if inner, bracketed := strings.CutPrefix(authority, "["); bracketed {
		authority, _, _ = strings.Cut(inner, "]")
	} else if host, port, _ := strings.Cut(authority, ":"); !strings.Contains(port, ":") || net.ParseIP(authority) == nil {
		authority = host
	}
	return strings.ToLower(strings.TrimSuffix(authority, "."))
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
	p = unescape(p)
	if !strings.Contains(p, "/.") && !strings.Contains(p, "//") {
		return p
	}
	cleaned := path.Clean(p)
	if strings.HasSuffix(p, "/") && cleaned != "/" {
		cleaned += "/"
	}
	return cleaned
}

// OtherReadings returns the paths, beside the clean one, that a backend may take a target for: as it was
// written, decoded, and with the slash that a last "." leaves. There may be more unless it is certain,
// because servers differ on ".." next to "//", escapes or "#".
func OtherReadings(target, clean string) (paths []string, certain bool) {
	whole, _, _ := strings.Cut(target, "?")
	if whole == clean {
		return nil, true
	}
	written, fragment, _ := strings.Cut(whole, "#")
	decoded := unescape(written)
	paths = []string{written, decoded}
	if strings.HasSuffix(decoded, "/.") || strings.HasSuffix(decoded, "/..") {
		paths = append(paths, clean+"/")
	}
	climbs := strings.Contains(unescape(whole)+"/", "/../")
	return paths, !climbs || decoded == written && fragment == "" && !strings.Contains(written, "//")
}

// unescape passes over a bad escape, where url.PathUnescape would decode nothing.
func unescape(p string) string {
	if !strings.Contains(p, "%") {
		return p
	}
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
