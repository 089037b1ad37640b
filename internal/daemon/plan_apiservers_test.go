package daemon

import (
	"testing"
	"time"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

func TestTheL7TierIsToldWhichPoolIsTheAPI(t *testing.T) {
	cfg := unprobed("application", 1)
	cfg.Pools = append(cfg.Pools, unprobed("api", 2).Pools...)
	cfg.Services[0].L7 = &model.L7{Routes: []l7.Route{{Name: "r", Pool: "api"}}}
	cfg.Kubernetes = &config.Kubernetes{Pool: "api"}

	pools := newPlan(cfg, plan{}, &recorder{}, time.Now()).forL7().Pools
	if pools[0].APIServers || !pools[1].APIServers {
		t.Errorf("the pools are %+v", pools)
	}
}
