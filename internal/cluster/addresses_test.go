package cluster

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/internal/model"
)

func TestANodeWithoutIPv6RefusesAnIPv6Range(t *testing.T) {
	node := labtest.New(t).Host("node")
	check := func(networks ...string) error {
		cfg := &config.Config{Kubernetes: &config.Kubernetes{}}
		for _, network := range networks {
			cfg.Kubernetes.Addresses = append(cfg.Kubernetes.Addresses, model.RangeOf(netip.MustParsePrefix(network)))
		}
		return node.Do(func() error { return CheckAddresses(cfg) })
	}
	if err := check("10.0.0.0/29", "fd00::/120"); err != nil {
		t.Errorf("with IPv6: %v", err)
	}

	node.Sysctl("net/ipv6/conf/all/disable_ipv6", "1")
	if err := check("10.0.0.0/29"); err != nil {
		t.Errorf("with only an IPv4 range: %v", err)
	}
	if err := check("10.0.0.0/29", "fd00::/120"); err == nil || !strings.Contains(err.Error(), "IPv6 is switched off") {
		t.Errorf("got %v, want an error that names the cause", err)
	}
}
