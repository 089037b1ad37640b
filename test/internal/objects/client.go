package objects

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	core "k8s.io/client-go/kubernetes/typed/core/v1"
	discovery "k8s.io/client-go/kubernetes/typed/discovery/v1"
	networking "k8s.io/client-go/kubernetes/typed/networking/v1"
	"k8s.io/client-go/rest"
)

// Client reaches the API groups that an Ingress draws on.
type Client struct {
	core.CoreV1Interface
	discovery.EndpointSlicesGetter
	networking.IngressesGetter
}

// NewClient ignores the server's warnings, such as that about the older class annotation.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.WarningHandler = rest.NoWarnings{}
	coreClient, coreErr := core.NewForConfig(config)
	discoveryClient, discoveryErr := discovery.NewForConfig(config)
	networkingClient, networkingErr := networking.NewForConfig(config)
	return &Client{coreClient, discoveryClient, networkingClient}, errors.Join(coreErr, discoveryErr, networkingErr)
}

// Collection holds the objects of one kind in a namespace.
type Collection[T metav1.Object] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

// Put creates an object, or replaces the one with its name.
func Put[T metav1.Object](ctx context.Context, in Collection[T], object T) error {
	_, err := in.Create(ctx, object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = in.Update(ctx, object, metav1.UpdateOptions{})
	}
	return err
}
