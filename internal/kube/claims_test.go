package kube

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/lbd/lbd/internal/kube/address"
	"github.com/lbd/lbd/internal/model"
)

// The texts in this file are what released versions wrote, and must never change.

func parseLease(t *testing.T, text string) *coordinationv1.Lease {
	t.Helper()
	l := &coordinationv1.Lease{}
	if err := json.Unmarshal([]byte(text), l); err != nil {
		t.Fatal(err)
	}
	return l
}

func TestTheFormatOfAClaim(t *testing.T) {
	for name, addr := range map[string]string{"lbd-address-10.0.0.200": "10.0.0.200", "lbd-address-fd00-0000-0000-0000-0000-0000-0001-0000": "fd00::1:0"} {
		lease := parseLease(t, `{"metadata": {"name": "`+name+`", "labels": {"lbd/addresses": "claim"},
			"annotations": {"lbd/uid": "u1", "lbd/controller": "loadBalancerClass=lbd"}}, "spec": {"holderIdentity": "Service/shop/web"}}`)
		controller, _ := address.Settings{LoadBalancers: &model.LoadBalancers{Class: "lbd"}}.Controller(model.KindService)
		claim := address.Claim{
			Address: netip.MustParseAddr(addr), Controller: controller,
			Object: model.Origin{Kind: model.KindService, Namespace: "shop", Name: "web", UID: "u1"},
		}
		if got := leaseOf(claim); !reflect.DeepEqual(got, lease) {
			t.Errorf("wrote %v, want %v", got, lease)
		}
		lease.ResourceVersion, claim.Revision = "17", 17
		if got := claimOf(lease); got == nil || *got != claim {
			t.Errorf("read %+v, want %+v", got, claim)
		}
	}
}

func TestOnlyAnAddressesOwnNameClaimsIt(t *testing.T) {
	for name, want := range map[string]bool{"lbd-address-10.0.0.1": true, "10.0.0.1": false, "lbd-address-fd00--1": false, "kube-scheduler": false} {
		if got := claimOf(parseLease(t, `{"metadata": {"name": "`+name+`"}}`)); (got != nil) != want {
			t.Errorf("%s gives %+v", name, got)
		}
	}
}

// FuzzClaim checks that any Lease is either no claim, or the one that lbd would write under the same name for the same object.
func FuzzClaim(f *testing.F) {
	f.Add("lbd-address-10.0.0.200", "Service/shop/web")
	f.Add("lbd-address-fd00-0000-0000-0000-0000-0000-0001-0000", "node-1")
	f.Fuzz(func(t *testing.T, name, holder string) {
		lease := &coordinationv1.Lease{}
		lease.Name, lease.Spec.HolderIdentity = name, &holder
		claim := claimOf(lease)
		if claim == nil {
			return
		}
		if written := leaseOf(*claim); written.Name != name || claim.Object.Namespace != "" && *written.Spec.HolderIdentity != holder {
			t.Errorf("the claim %+v is written as %v", claim, written)
		}
	})
}

func TestTheFormatOfTheHoldersLease(t *testing.T) {
	lease := parseLease(t, `{"metadata": {"name": "lbd-holder-bc55d254", "resourceVersion": "17", "labels": {"lbd/addresses": "holder"},
		"annotations": {"lbd/failing": "true", "lbd/controller": "controllerName=example.com/lbd loadBalancerClass="}},
		"spec": {"holderIdentity": "node1_k3x7q2ab", "leaseDurationSeconds": 3}}`)
	installation := address.Settings{Gateways: &model.Gateways{ControllerName: "example.com/lbd"}, LoadBalancers: &model.LoadBalancers{}}.Installation()
	holder := address.HolderLease{Name: "bc55d254", Node: "node1_k3x7q2ab", Installation: installation, Version: "17", Duration: 3 * time.Second, Failing: true}
	if got := holderLease(holder); !reflect.DeepEqual(got, lease) || holderOf(lease) != holder {
		t.Errorf("wrote %v and read %+v", got, holderOf(lease))
	}
}
