package kube

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/internal/kube/address"
	"github.com/lbd/lbd/internal/model"
)

const (
	// claimPrefix begins the name of each Lease that claims an address.
	claimPrefix = "lbd-address-"
	// addressLabel marks the claims and the holder's Lease. Its value says which of them a Lease is.
	addressLabel = "lbd/addresses"
	// These annotations of a claim hold [model.Origin.UID] and [address.Claim.Controller].
	uidAnnotation        = "lbd/uid"
	controllerAnnotation = "lbd/controller"
)

// AddressLeases reads and writes the Leases of package address, which are in one namespace.
type AddressLeases struct {
	client    *Client
	namespace string
	claims    *store[*coordinationv1.Lease, address.Claim]
}

// WatchAddresses adds a watch of the claims in a namespace. Call it before [Client.Run].
func (c *Client) WatchAddresses(namespace string) *AddressLeases {
	claims := &store[*coordinationv1.Lease, address.Claim]{
		reduce: func(l *coordinationv1.Lease, _ *address.Claim) *address.Claim { return claimOf(l) }, changed: c.notify,
	}
	// The watch has no label selector, since a Lease blocks its address by its name alone.
	c.addInformer(&informer{kind: leases, namespace: namespace, resumes: true}, claims)
	c.rights = addRights(c.rights, Right{Namespace: namespace}, leases, "create", "update", "delete")
	return &AddressLeases{client: c, namespace: namespace, claims: claims}
}

// Claims returns the claims that the watch has seen. It returns nil until they have been listed, and then the same
// slice until one changes.
func (a *AddressLeases) Claims() []*address.Claim { return a.claims.list() }

// claimName returns the name of an address's Lease. A name can have no colon, and must not end with a hyphen.
func claimName(addr netip.Addr) string {
	return claimPrefix + strings.ReplaceAll(addr.StringExpanded(), ":", "-")
}

// claimOf returns nil if a Lease is not named after an address.
func claimOf(l *coordinationv1.Lease) *address.Claim {
	addr, err := netip.ParseAddr(strings.ReplaceAll(strings.TrimPrefix(l.Name, claimPrefix), "-", ":"))
	if err != nil || claimName(addr) != l.Name {
		return nil
	}
	c := &address.Claim{Address: addr, Controller: l.Annotations[controllerAnnotation]}
	c.Revision, _ = strconv.ParseUint(l.ResourceVersion, 10, 64) // Kubernetes' resource versions are numbers.
	if parts := strings.Split(ptr.Deref(l.Spec.HolderIdentity, ""), "/"); len(parts) == 3 {
		c.Object = model.Origin{Kind: model.Kind(parts[0]), Namespace: parts[1], Name: parts[2], UID: l.Annotations[uidAnnotation]}
	}
	return c
}

func leaseOf(c address.Claim) *coordinationv1.Lease {
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: claimName(c.Address), Labels: map[string]string{addressLabel: "claim"},
			Annotations: map[string]string{uidAnnotation: c.Object.UID, controllerAnnotation: c.Controller},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: new(string(c.Object.Kind) + "/" + c.Object.String())},
	}
}

// ListClaims asks the API for the claims, which the watch may not have seen yet.
func (a *AddressLeases) ListClaims(ctx context.Context) (claims []address.Claim, err error) {
	var list coordinationv1.LeaseList
	err = a.send(ctx, "list the Leases", func(ctx context.Context, conn *connection) error {
		return conn.request(http.MethodGet, leases, a.namespace).Do(ctx).Into(&list)
	})
	for i := range list.Items {
		if c := claimOf(&list.Items[i]); c != nil {
			claims = append(claims, *c)
		}
	}
	return claims, err
}

// Claim makes a claim. It fails if the address has been claimed already.
func (a *AddressLeases) Claim(ctx context.Context, c address.Claim) error {
	return a.send(ctx, "create the Lease "+claimName(c.Address), func(ctx context.Context, conn *connection) error {
		return conn.request(http.MethodPost, leases, a.namespace).Body(leaseOf(c)).Do(ctx).Error()
	})
}

// Free deletes a claim. It fails if the address has been claimed again since.
func (a *AddressLeases) Free(ctx context.Context, c address.Claim) error {
	return a.send(ctx, "delete the Lease "+claimName(c.Address), func(ctx context.Context, conn *connection) error {
		options := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{ResourceVersion: new(strconv.FormatUint(c.Revision, 10))}}
		err := conn.request(http.MethodDelete, leases, a.namespace).Name(claimName(c.Address)).Body(options).Do(ctx).Error()
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

// send makes one attempt at a request. what completes the message "cannot ...".
func (a *AddressLeases) send(ctx context.Context, what string, request writeFunc) error {
	if err := a.client.writeOnce(ctx, request); err != nil {
		return fmt.Errorf("cannot %s in %s: %w%s", what, a.namespace, withoutURL(err), advice(err))
	}
	return nil
}

// IsRefusal reports whether the API refused a request for a reason that needs an administrator. An outage is no refusal,
// and neither is a write that another node made first.
func IsRefusal(err error) bool {
	return err != nil && !isServerFault(err) && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err)
}
