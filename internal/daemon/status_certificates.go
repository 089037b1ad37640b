package daemon

import (
	"crypto/tls"
	"maps"
	"slices"

	"github.com/lbd/lbd/internal/admin"
)

// certificateStatus lists the files' certificates, and then the Ingresses'.
func (p plan) certificateStatus() (all []admin.Certificate) {
	for _, v := range p.config.Certificates.Validities() {
		all = append(all, admin.Certificate{Kind: admin.CertificateKind(v.Kind), Name: v.File, NotBefore: v.NotBefore, NotAfter: v.NotAfter})
	}
	// Where two classes have a host, the certificate that expires first counts.
	byHost := map[string]*tls.Certificate{}
	for _, s := range p.config.Services {
		class := p.ingress.class(s)
		if class == nil || s.L7.TLS == nil {
			continue
		}
		for host, c := range class.Certificates {
			if other := byHost[host]; other == nil || c.Leaf.NotAfter.Before(other.Leaf.NotAfter) {
				byHost[host] = c.Certificate
			}
		}
	}
	listed := map[*tls.Certificate]bool{}
	for _, host := range slices.Sorted(maps.Keys(byHost)) {
		if c := byHost[host]; !listed[c] {
			listed[c] = true
			all = append(all, admin.Certificate{Kind: admin.IngressCertificate, Name: host, NotBefore: c.Leaf.NotBefore, NotAfter: c.Leaf.NotAfter})
		}
	}
	return all
}

func (c *controller) renewalStatus() (all []admin.FailedRenewal) {
	if failures := c.failedRenewals.Load(); failures != nil {
		for _, f := range *failures {
			all = append(all, admin.FailedRenewal{File: f.File, Error: f.Err.Error()})
		}
	}
	return all
}
