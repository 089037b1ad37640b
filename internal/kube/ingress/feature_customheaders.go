package ingress

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	corev1 "k8s.io/api/core/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

const allowedResponseHeaders = "global-allowed-response-headers"

var customHeadersFeature = feature{annotations: []string{"custom-headers"}, settings: []string{allowedResponseHeaders}, read: readCustomHeaders}

func readCustomHeaders(in *parsedIngress, a annotations) routeChange {
	if a["custom-headers"] == "" {
		return nil
	}
	name, allowed := in.objectName(a, "custom-headers"), items(strings.ToLower(in.settings()[allowedResponseHeaders]))
	return func(r *routeBuilder) {
		r.table.referenced[model.Origin{Kind: model.KindConfigMap, Namespace: name.namespace, Name: name.name}] = true
		headers, f := responseHeadersIn(r.table.tls.secrets.ConfigMaps[name.object()], allowed)
		if f != nil {
			// Answer 503 and do not serve without the headers, since they may protect the pages, as Content-Security-Policy
			// does.
			r.failClosedOn(model.KindConfigMap, "its response headers cannot be set", fmt.Sprintf("the ConfigMap %s of custom-headers %s", name, f.cause), f.fix)
			return
		}
		r.add(l7.ResponseHeaders{Set: headers})
	}
}

// responseHeadersIn returns the headers in a ConfigMap, which may be nil. If allowed is empty, any header is allowed.
func responseHeadersIn(source *corev1.ConfigMap, allowed []string) (headers []l7.Header, _ *fault) {
	if source == nil {
		return nil, &fault{"does not exist, or may not be read by lbd", "create it, or let lbd list and watch configmaps"}
	}
	for _, name := range slices.Sorted(maps.Keys(source.Data)) {
		value := strings.TrimSpace(source.Data[name])
		switch err := l7.CheckHeaderName(name); {
		case err != nil:
			return nil, &fault{fmt.Sprintf("has %s, which %v", resource.Quote(name), err), "remove it"}
		case len(allowed) > 0 && !slices.Contains(allowed, strings.ToLower(name)):
			return nil, &fault{"has " + resource.Quote(name) + ", which this class does not allow", "remove it, or add it to the setting " + allowedResponseHeaders}
		case !httpguts.ValidHeaderFieldValue(value):
			return nil, &fault{"has a line break or a control character under " + resource.Quote(name), "write the value on one line"}
		}
		headers = append(headers, l7.Header{Name: name, Value: value})
	}
	return headers, nil
}
