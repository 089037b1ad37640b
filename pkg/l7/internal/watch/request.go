package watch

import (
	"net/http"
	"strings"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// IsRequest reports whether kube-apiserver would treat a request as a watch: a path under /watch/, or a collection with the
// watch parameter. A list in a namespace called "watch" is not a watch, and neither is a request proxied to an application.
func IsRequest(request *stream.Head) bool {
	if !strings.Contains(request.Target, "watch") || request.Method != http.MethodGet {
		return false
	}
	path, query, _ := strings.Cut(request.Target, "?")
	resource := afterVersion(path)
	if strings.HasPrefix(resource, "watch/") {
		return true
	}
	if !isCollection(strings.TrimSuffix(resource, "/")) {
		return false
	}
	for pair := range strings.SplitSeq(query, "&") {
		if name, value, _ := strings.Cut(pair, "="); name == "watch" {
			return meansTrue(value)
		}
	}
	return false
}

// afterVersion returns what follows /api/VERSION/ or /apis/GROUP/VERSION/, or "". The path may begin with a
// prefix that names a cluster, as with Rancher and kcp.
func afterVersion(path string) string {
	for path != "" {
		var segment string
		segment, path, _ = strings.Cut(path, "/")
		switch segment {
		case "api":
			return afterSegment(path)
		case "apis":
			return afterSegment(afterSegment(path))
		}
	}
	return ""
}

func afterSegment(path string) string {
	_, rest, _ := strings.Cut(path, "/")
	return rest
}

// isCollection reports whether a resource's path is PLURAL or namespaces/NAME/PLURAL.
func isCollection(resource string) bool {
	if rest, namespaced := strings.CutPrefix(resource, "namespaces/"); namespaced {
		resource = afterSegment(rest)
	}
	return resource != "" && !strings.Contains(resource, "/")
}

// meansTrue reads the value of a flag as kube-apiserver does.
func meansTrue(value string) bool { return value != "0" && !strings.EqualFold(value, "false") }
