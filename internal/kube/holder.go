package kube

import (
	"context"
	"net/http"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/internal/kube/address"
)

const (
	// holderPrefix begins the name of an installation's holder Lease.
	holderPrefix = "lbd-holder-"
	// holderLabelValue is the value of addressLabel on such a Lease.
	holderLabelValue = "holder"
	// failingAnnotation is present if [address.HolderLease.Failing] is set.
	failingAnnotation = "lbd/failing"
)

// ListHolders asks the API for the holders' Leases of all installations. A watch would not do, since it cannot tell a silent holder from a silent API.
func (a *AddressLeases) ListHolders(ctx context.Context) (holders []address.HolderLease, err error) {
	var list coordinationv1.LeaseList
	err = a.send(ctx, "list the Leases", func(ctx context.Context, conn *connection) error {
		return conn.request(http.MethodGet, leases, a.namespace).Param("labelSelector", addressLabel+"="+holderLabelValue).Do(ctx).Into(&list)
	})
	for i := range list.Items {
		holders = append(holders, holderOf(&list.Items[i]))
	}
	return holders, err
}

// WriteHolder writes a holder's Lease, unless it has changed since it had h.Version. It returns the new version.
func (a *AddressLeases) WriteHolder(ctx context.Context, h address.HolderLease) (address.HolderLease, error) {
	lease, written := holderLease(h), &coordinationv1.Lease{}
	lease.Spec.RenewTime = new(metav1.NowMicro()) // No node reads the time, but it makes each renewal a change.
	err := a.send(ctx, "write the Lease "+lease.Name, func(ctx context.Context, conn *connection) error {
		request := conn.request(http.MethodPost, leases, a.namespace)
		if h.Version != "" {
			request = conn.request(http.MethodPut, leases, a.namespace).Name(lease.Name)
		}
		return request.Body(lease).Do(ctx).Into(written)
	})
	return holderOf(written), err
}

func holderOf(l *coordinationv1.Lease) address.HolderLease {
	return address.HolderLease{
		Name: strings.TrimPrefix(l.Name, holderPrefix), Installation: address.Installation(l.Annotations[controllerAnnotation]),
		Node: ptr.Deref(l.Spec.HolderIdentity, ""), Version: l.ResourceVersion, Duration: duration(l),
		Failing: metav1.HasAnnotation(l.ObjectMeta, failingAnnotation),
	}
}

func holderLease(h address.HolderLease) *coordinationv1.Lease {
	l := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: holderPrefix + h.Name, ResourceVersion: h.Version,
			Labels: map[string]string{addressLabel: holderLabelValue}, Annotations: map[string]string{controllerAnnotation: string(h.Installation)},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &h.Node, LeaseDurationSeconds: new(int32(h.Duration / time.Second))},
	}
	if h.Failing {
		metav1.SetMetaDataAnnotation(&l.ObjectMeta, failingAnnotation, "true")
	}
	return l
}
