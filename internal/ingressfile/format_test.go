package ingressfile_test

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/lbd/lbd/internal/ingressfile"
)

// TestVersion1 opens what released versions wrote. The text must never change.
func TestVersion1(t *testing.T) {
	const text = `{"version":1,"classes":["lbd"],
"ingresses":[{"metadata":{"name":"web","namespace":"shop"},
	"spec":{"ingressClassName":"lbd","defaultBackend":{"service":{"name":"web","port":{}}},"tls":[{"secretName":"web"}]}}],
"services":[{"metadata":{"name":"web","namespace":"shop"}}],
"endpointSlices":[{"metadata":{"name":"web-1","namespace":"shop","labels":{"kubernetes.io/service-name":"web"}}}],
"secrets":[{"metadata":{"name":"web","namespace":"shop"},"data":{"tls.key":"c2hvcA=="}}],
"policies":[{"metadata":{"name":"web","namespace":"shop"}}]}`
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "ingresses.json"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	got, classes, err := ingressfile.New(dir, discard).Load()
	if want := app("shop", "lbd"); err != nil || !reflect.DeepEqual(got, want) || !slices.Equal(classes, []string{"lbd"}) {
		t.Errorf("read %+v for %q, %v\nwant %+v", got, classes, err, want)
	}
}
