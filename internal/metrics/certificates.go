package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lbd/lbd/internal/admin"
)

var (
	certificateExpiry   = gauge("lbd_certificate_expiry_timestamp_seconds", "When a certificate in use expires, in Unix time.", "kind", "name")
	certificateLifetime = gauge("lbd_certificate_lifetime_seconds", "The time from the start of its validity to the end.", "kind", "name")
	renewalFailed       = gauge("lbd_certificate_renewal_failed", "1 while a file has changed and lbd cannot use what it holds; otherwise absent.", "name")
)

func collectCertificates(out chan<- prometheus.Metric, status admin.Status) {
	for _, c := range status.Certificates {
		out <- certificateExpiry.sample(float64(c.NotAfter.Unix()), string(c.Kind), c.Name)
		out <- certificateLifetime.sample(float64(c.NotAfter.Unix()-c.NotBefore.Unix()), string(c.Kind), c.Name)
	}
	for _, f := range status.FailedRenewals {
		out <- renewalFailed.sample(1, f.File)
	}
}
