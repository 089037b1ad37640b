package kube

import (
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func TestEveryDrainRequestLapses(t *testing.T) {
	created := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	acquired, renewed := metav1.NewMicroTime(created.Add(time.Hour)), metav1.NewMicroTime(created.Add(2*time.Hour))
	for want, spec := range map[time.Duration]coordinationv1.LeaseSpec{
		2*time.Hour + time.Minute: {AcquireTime: &acquired, RenewTime: &renewed, LeaseDurationSeconds: new(int32(60))},
		time.Hour + time.Minute:   {AcquireTime: &acquired, LeaseDurationSeconds: new(int32(60))},
		10 * time.Minute:          {},
	} {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created)}, Spec: spec}
		if got := drainOf(lease).Until.Sub(created); got != want {
			t.Errorf("%+v lapses after %v, want %v", spec, got, want)
		}
	}
}

func TestLeaseNamesAreValidAndDistinct(t *testing.T) {
	long, taken := strings.Repeat("x", 252), map[string]bool{}
	for _, subject := range []string{"a/b-c", "a-b/c", "a/B-C", "a/[fd00::1]:80", "a/後端", "a/前端", "a/" + long + "1", "a/" + long + "2"} {
		pool, backend, _ := strings.Cut(subject, "/")
		name := leaseName(pool, backend)
		if problems := validation.IsDNS1123Subdomain(name); problems != nil || taken[name] {
			t.Errorf("%s gets %s: %v", subject, name, problems)
		}
		taken[name] = true
	}
}
