package state

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayx "sigs.k8s.io/gateway-api/apisx/v1alpha1"

	"github.com/lbd/lbd/internal/kube/ingress"
	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

var discard = slog.New(slog.DiscardHandler)

// app returns an Ingress of a class with all that it names, in a namespace of its own.
func app(namespace, class string) resource.Set {
	meta := metav1.ObjectMeta{Namespace: namespace, Name: "web"}
	labelled := metav1.ObjectMeta{Namespace: namespace, Name: "web-1", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}}
	return resource.Set{
		Ingresses: []*networkingv1.Ingress{{ObjectMeta: meta, Spec: networkingv1.IngressSpec{
			IngressClassName: &class, TLS: []networkingv1.IngressTLS{{SecretName: "web"}},
			DefaultBackend: &networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: "web"}},
		}}},
		Services:       []*corev1.Service{{ObjectMeta: meta}},
		EndpointSlices: []*discoveryv1.EndpointSlice{{ObjectMeta: labelled}},
		Secrets:        []*corev1.Secret{{ObjectMeta: meta, Data: map[string][]byte{corev1.TLSPrivateKeyKey: []byte(namespace)}}},
		Policies:       []*gatewayx.XBackendTrafficPolicy{{ObjectMeta: meta}},
	}
}

func keep(s *Objects, o resource.Set) {
	s.Keep(o, model.Scope{Classes: []string{"lbd"}}, Translations{Ingresses: new(ingress.Translator).Translate(o, ingress.Classes{"lbd": {Clients: ingress.DualStack}})})
}

// stop runs a store that has been told to end.
func stop(s *Objects) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	s.Run(ctx)
}

func expectStored(t *testing.T, dir string, want resource.Set) {
	t.Helper()
	got, scope, err := NewObjects(dir, discard).Load()
	if err != nil || !reflect.DeepEqual(got, want) || strings.Join(scope.Classes, " ") != "lbd" {
		t.Fatalf("loaded %+v for %q, %v; want %+v", got, scope.Classes, err, want)
	}
}

func TestOnlyWhatTheRoutesNeedIsStoredAndForItsOwnerAlone(t *testing.T) {
	dir, all, other := t.TempDir(), app("a", "lbd"), app("b", "other")
	all.Ingresses, all.Services = append(all.Ingresses, other.Ingresses...), append(all.Services, other.Services...)
	all.EndpointSlices, all.Secrets = append(all.EndpointSlices, other.EndpointSlices...), append(all.Secrets, other.Secrets...)
	path := filepath.Join(dir, "ingresses.json")
	if err := os.WriteFile(path+".new", nil, 0o644); err != nil {
		t.Fatal(err)
	}
	s := NewObjects(dir, discard)
	for range 2 { // the second time, the file is replaced
		keep(s, all)
		stop(s)
		expectStored(t, dir, app("a", "lbd"))
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
			t.Errorf("the file is %v, %v", info, err)
		}
	}
}

func TestAnUnreadableFileIsNeverLost(t *testing.T) {
	for text, want := range map[string]string{
		`{"version": 2}`: "version 2", `{"version": 1, "secrets": [null]}`: "damaged", `{"version": 1, "services": [{}]}`: "damaged", `{"version": 1, "ingr`: "damaged",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "ingresses.json"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		s := NewObjects(dir, discard)
		if _, scope, err := s.Load(); err == nil || !strings.Contains(err.Error(), want) || !scope.IsZero() {
			t.Errorf("%q gave %q, %v", text, scope.Classes, err)
		}
		s.Forget()
		stop(s)
		keep(s, app("a", "lbd"))
		stop(s)
		expectStored(t, dir, app("a", "lbd"))
		aside, _ := filepath.Glob(filepath.Join(dir, "ingresses.json.*"))
		if len(aside) != 1 {
			t.Fatalf("for %q, the files set aside are %q", text, aside)
		}
		if kept, err := os.ReadFile(aside[0]); err != nil || string(kept) != text {
			t.Errorf("%q was kept as %q, %v", text, kept, err)
		}
	}
}

func TestAPausedFileIsLeftAloneAndAFailedSaveIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "missing")
		s := NewObjects(dir, discard)
		go s.Run(t.Context())
		keep(s, app("a", "lbd"))
		if s.SaveForSuccessor() == nil {
			t.Error("a save for a successor hid its failure")
		}
		time.Sleep(time.Second)
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		expectStored(t, dir, app("a", "lbd"))

		if err := s.SaveForSuccessor(); err != nil {
			t.Fatal(err)
		}
		s.Pause()
		keep(s, app("b", "lbd"))
		time.Sleep(time.Minute)
		expectStored(t, dir, app("a", "lbd"))
		s.Resume()
		time.Sleep(time.Second)
		expectStored(t, dir, app("b", "lbd"))
	})
}
