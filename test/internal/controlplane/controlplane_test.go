package controlplane_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/pki"
)

func check(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, controlplane.ErrNotInstalled) {
		labtest.Skip(t, err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestAServerHasItsHostsNameAndEtcdKeepsItsData(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	l := labtest.New(t)
	etcd, host, lan := l.Host("etcd"), l.Host("cp-1"), l.Segment("lan")
	lan.Join(etcd, "eth0", "10.0.0.3/24")
	lan.Join(host, "eth0", "10.0.0.11/24")
	plane, err := controlplane.New(controlplane.Options{Dir: t.TempDir(), EtcdHost: etcd, EtcdIP: "10.0.0.3"})
	check(t, err)
	defer plane.Close()
	server, err := plane.AddServer(host, "10.0.0.11")
	check(t, err)
	check(t, server.Start())
	check(t, server.AwaitReady(ctx))

	admin, err := plane.CA.IssueClient(pki.Subject{Name: "ada", Groups: []string{"system:masters"}})
	check(t, err)
	kubectl, err := plane.Kubectl(etcd, server.Address, controlplane.Credentials{Certificate: admin})
	check(t, err)
	expect := func(want string, args ...string) {
		t.Helper()
		got, err := kubectl.Run(ctx, "", args...)
		check(t, err)
		if !strings.Contains(got, want) {
			t.Errorf("kubectl %s printed %q, want %q in it", args, got, want)
		}
	}
	expect("created", "create", "namespace", "kept")

	plane.Etcd.Stop()
	if _, err := kubectl.Run(ctx, "", "get", "namespace", "kept", "--request-timeout=1s"); err == nil {
		t.Error("the server still reaches etcd")
	}
	check(t, plane.Etcd.Start())
	check(t, server.AwaitReady(ctx))
	expect("kept", "get", "namespace", "kept")
	expect("kubernetes.io/hostname=cp-1", "get", "leases", "--namespace=kube-system", "--show-labels")
}
