package daemon

import (
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

func TestOnlyAFrontProxyLeavesClientCertificatesToTheL7Tier(t *testing.T) {
	for identity, want := range map[l7.Identity]tls.ClientAuthType{l7.NoIdentity: tls.VerifyClientCertIfGiven, l7.FrontProxy: tls.RequestClientCert} {
		cfg, authorities := unprobed("p", 1), x509.NewCertPool()
		cfg.Pools = append(cfg.Pools, unprobed("routed", 2).Pools...)
		cfg.Pools[1].Identity = identity
		cfg.Services[0].L7 = &model.L7{TLS: &model.ServerTLS{ClientCAs: authorities}, Routes: []l7.Route{{Name: "r", Pool: "routed"}}}

		got := newPlan(cfg, plan{}, &recorder{}, time.Now()).forL7()
		if server := got.Services[0].TLS; server.ClientAuth != want || server.ClientCAs != authorities || got.Pools[1].Identity != identity {
			t.Errorf("under %s: %v, and the pool has %s", identity, server.ClientAuth, got.Pools[1].Identity)
		}
	}
}
