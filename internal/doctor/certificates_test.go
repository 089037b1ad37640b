package doctor

import (
	"crypto/x509"
	"testing"
	"time"
)

func TestExpiryNoticeSuitsTheLifetime(t *testing.T) {
	const day = 24 * time.Hour
	now := time.Now()
	for _, test := range []struct {
		name      string
		age, left time.Duration
		want      level
	}{
		{"kubeadm's, in mid-life", 300 * day, 65 * day, ""},
		{"kubeadm's, near its end", 345 * day, 20 * day, levelWarning},
		{"ACME's, about to be renewed", 61 * day, 29 * day, ""},
		{"ACME's, not renewed", 85 * day, 5 * day, levelWarning},
		{"one that lasts an hour", 40 * time.Minute, 20 * time.Minute, ""},
		{"expired", day, -time.Second, levelProblem},
		{"from the future", -time.Hour, day, levelProblem},
	} {
		var got level
		for _, f := range (namedCertificate{"a.crt", &x509.Certificate{NotBefore: now.Add(-test.age), NotAfter: now.Add(test.left)}}).checkDates(now) {
			got = f.level
		}
		if got != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}
