package watch

import "testing"

func TestCustomOf(t *testing.T) {
	widgets := Custom{"example.com", "widgets"}
	for target, want := range map[string]Custom{
		"/api/v1/pods?watch=1":                                 {},
		"/apis/apps/v1/deployments":                            {},
		"/apis/coordination.k8s.io/v1/leases":                  {},
		"/apis/example.com/v1/widgets?labelSelector=a/b":       widgets,
		"/apis/example.com/v2/namespaces/a/widgets/one/status": widgets,
		"/apis/example.com/v1/watch/namespaces/a/widgets":      widgets,
		"/apis/gateway.networking.k8s.io/v1/httproutes":        {"gateway.networking.k8s.io", "httproutes"},
	} {
		if got := CustomOf(target); got != want {
			t.Errorf("%s: got %v, want %v", target, got, want)
		}
	}
}
