package gateway

import (
	"crypto/x509"
	"fmt"

	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

// referentOf returns the object that a reference names. Its namespace defaults to that of the object with the reference.
func referentOf(from model.Origin, kind gatewayv1.Kind, namespace *gatewayv1.Namespace, name gatewayv1.ObjectName) model.Origin {
	return model.Origin{Kind: model.Kind(kind), Namespace: string(ptr.Deref(namespace, gatewayv1.Namespace(from.Namespace))), Name: string(name)}
}

// keyPair returns the certificate that an object refers to. invalid is the reason of the fault if it is permitted but unusable.
func (t *translation) keyPair(from model.Origin, ref gatewayv1.SecretObjectReference, invalid string) (model.Certificate, *fault) {
	secret := referentOf(from, ptr.Deref(ref.Kind, "Secret"), ref.Namespace, ref.Name)
	switch group := ptr.Deref(ref.Group, ""); {
	case !t.permits(from, secret):
		return model.Certificate{}, notPermitted(from, secret)
	case group != "" || secret.Kind != model.KindSecret:
		return model.Certificate{}, newFault(conditionResolvedRefs, invalid, unknownKind("the certificate", group, secret), `name a Secret, with group ""`)
	}
	t.result.Referenced[secret] = true
	pair := t.certificates.KeyPair(resource.Key{Namespace: secret.Namespace, Name: secret.Name})
	if pair.Fault != nil {
		return model.Certificate{}, unusable(secret, invalid, pair.Fault)
	}
	return model.Certificate{Certificate: pair.Certificate, Origin: secret}, nil
}

// caBundles returns the PEM of each valid reference to CAs, and the faults of the others. wrongKind is the reason for a kind that holds none.
func (t *translation) caBundles(from model.Origin, refs []gatewayv1.ObjectReference, wrongKind string) (bundles [][]byte, found faults) {
	for _, ref := range refs {
		switch object := referentOf(from, ref.Kind, ref.Namespace, ref.Name); {
		case ref.Group != "" || object.Kind != model.KindConfigMap && object.Kind != model.KindSecret:
			found.add(newFault(conditionResolvedRefs, wrongKind, unknownKind("the CA", ref.Group, object), `name a ConfigMap or a Secret, with group ""`))
		case !t.permits(from, object):
			found.add(notPermitted(from, object))
		default:
			t.result.Referenced[object] = true
			if bundle := t.certificates.CABundle(object); bundle.Fault == nil {
				bundles = append(bundles, bundle.PEM)
			} else {
				found.add(unusable(object, string(gatewayv1.ListenerReasonInvalidCACertificateRef), bundle.Fault))
			}
		}
	}
	return bundles, found
}

// certPoolOf joins bundles of CAs, each of which has a certificate.
func certPoolOf(bundles [][]byte) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, bundle := range bundles {
		pool.AppendCertsFromPEM(bundle)
	}
	return pool
}

func notPermitted(from, to model.Origin) *fault {
	return newFault(conditionResolvedRefs, gatewayv1.ListenerReasonRefNotPermitted,
		fmt.Sprintf("the %s %s is in another namespace, and no ReferenceGrant lets this %s use it", to.Kind, to, from.Kind),
		fmt.Sprintf("create one in the namespace %s, from the kind %s in %s", to.Namespace, from.Kind, from.Namespace)).causedBy(model.KindReferenceGrant)
}

func unknownKind(role string, group gatewayv1.Group, object model.Origin) string {
	return fmt.Sprintf("%s %s has group %s and kind %s, which lbd does not read", role, object, resource.Quote(string(group)), resource.Quote(string(object.Kind)))
}

func unusable(object model.Origin, reason string, why *resource.Fault) *fault {
	return newFault(conditionResolvedRefs, reason, fmt.Sprintf("the %s %s %s", object.Kind, object, why.Cause), why.Fix).causedBy(object.Kind)
}
