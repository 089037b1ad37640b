package reconcile_test

import (
	"log/slog"
	"net/netip"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/reconcile"
)

func TestAReloadThatRemovesAllowIsLogged(t *testing.T) {
	friends := []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}
	otherPort := []netip.AddrPort{loopback(81)}
	for name, tc := range map[string]struct {
		before []netip.Prefix
		edit   func(*model.Service)
		// want is the service that the warning names, if there is one.
		want string
	}{
		"removed":              {friends, func(*model.Service) {}, "web"},
		"removed and renamed":  {friends, func(s *model.Service) { s.Name = "site" }, "site"},
		"removed and moved":    {friends, func(s *model.Service) { s.Listen = otherPort }, "web"},
		"kept":                 {friends, func(s *model.Service) { s.Allow = friends }, ""},
		"changed to any":       {friends, func(s *model.Service) { s.AllowAny = true }, ""},
		"an unrelated service": {friends, func(s *model.Service) { s.Name, s.Listen = "site", otherPort }, ""},
		"never there":          {nil, func(*model.Service) {}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			running, next := unprobed("p", 1), unprobed("p", 1)
			running.Services[0].Allow = tc.before
			tc.edit(&next.Services[0])
			var log strings.Builder
			d := boot(t, &recorder{}, t.TempDir(), running, func(o *reconcile.Options) {
				o.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
			})
			d.load(next)
			if _, service, _ := strings.Cut(strings.TrimSpace(log.String()), " service="); service != tc.want {
				t.Errorf("want a warning of the service %q, got:\n%s", tc.want, &log)
			}
		})
	}
}
