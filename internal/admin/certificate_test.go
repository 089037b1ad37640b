package admin_test

import (
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
)

func TestTextNamesExpiredCertificatesAndFailedRenewals(t *testing.T) {
	expired := admin.Certificate{Kind: "client", Name: "/old.crt", NotAfter: time.Date(2001, 2, 3, 4, 5, 0, 0, time.UTC)}
	status := admin.Status{
		Certificates:   []admin.Certificate{{Kind: "server", Name: "/good.crt", NotAfter: now.Add(time.Hour)}, expired},
		FailedRenewals: []admin.FailedRenewal{{File: "/old.crt", Error: "one\ntwo"}},
	}
	expectText(t, status, `
EXPIRED  the client certificate /old.crt, on 2001-02-03 04:05 UTC; renew it
WARNING  /old.crt has changed, and what it held before stays in use
  one
  two
`)
	for range 7 {
		status.Certificates = append(status.Certificates, expired)
	}
	if short, full := status.Text(now, false), status.Text(now, true); !strings.Contains(short, "3 more") || strings.Count(full, "renew it") != 8 {
		t.Errorf("got:\n%s\nand in full:\n%s", short, full)
	}
}
