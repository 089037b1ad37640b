package watch

import (
	"strings"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// From 1.37, kube-apiserver gzips a watch that begins with initial events, if its client accepts that. To find the
// events, a proxy would have to inflate all of it, with a 32 KiB window for each watch and up to a thousand times
// the work for each byte. lbd therefore requests watches uncompressed, which is what older servers send anyway.

const acceptEncoding = "accept-encoding"

// IsCompressed reports whether a response has a content coding.
func IsCompressed(response *stream.Head) bool {
	coding := response.Fields.Get("content-encoding")
	return coding != "" && coding != "identity"
}

// InvitesCompression reports whether a request accepts both a compressed and an uncompressed response (RFC 9110, section 12.5.3).
func InvitesCompression(request *stream.Head) bool {
	var compression, identityListed, identityRefused, restRefused bool
	for _, field := range request.Fields {
		if field.Name != acceptEncoding {
			continue
		}
		for item := range strings.SplitSeq(field.Value, ",") {
			coding, weight, _ := strings.Cut(item, ";")
			coding = strings.TrimSpace(coding)
			switch {
			case strings.EqualFold(coding, "identity"):
				identityListed, identityRefused = true, isZero(weight)
			case isZero(weight):
				restRefused = restRefused || coding == "*"
			case coding != "":
				compression = true
			}
		}
	}
	return compression && !identityRefused && (identityListed || !restRefused)
}

// isZero reports whether a weight is q=0, with any decimals.
func isZero(weight string) bool {
	_, value, _ := strings.Cut(strings.TrimSpace(weight), "=")
	return value != "" && strings.Trim(value, "0.") == ""
}

// Uncompressed returns a copy of a request that accepts no content coding.
func Uncompressed(request *stream.Head) *stream.Head {
	plain := request.Clone()
	plain.Fields.Take(acceptEncoding)
	plain.Fields = append(plain.Fields, stream.Field{Name: acceptEncoding, Value: "identity"})
	return plain
}
