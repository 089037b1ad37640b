package preflight

import (
	"errors"
	"io/fs"
	"log/slog"
	"net/netip"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/state"
	"github.com/lbd/lbd/pkg/l4"
)

func TestAnUnreadableFirewallRefusesOnlyNewServicesWithoutAllow(t *testing.T) {
	runtime.LockOSThread() // for good, so that the thread ends with the test
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		t.Fatal(err)
	}
	service := func(name string, port uint16, allowAny bool) model.Service {
		return model.Service{Name: name, Protocol: l4.TCP, Listen: []netip.AddrPort{netip.AddrPortFrom(netip.MustParseAddr("10.0.0.100"), port)}, AllowAny: allowAny}
	}
	served := state.LoadServed(config.Dirs{StateDir: t.TempDir()}, slog.New(slog.DiscardHandler))
	served.Record(&config.Config{Node: config.Node{Hook: l4.HookAuto}, Services: []model.Service{service("old", 1, false)}})
	cfg := &config.Config{Node: config.Node{Hook: l4.HookAuto}, Services: []model.Service{service("old", 1, false), service("open", 2, true)}}
	if err := CheckFirewall(cfg, served); err != nil {
		t.Fatal(err)
	}

	cfg.Services = append(cfg.Services, service("new", 3, false))
	err := CheckFirewall(cfg, served)
	if !errors.Is(err, fs.ErrPermission) || !strings.HasPrefix(err.Error(), "service new needs allow") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got the error %v, want a refusal of the new service alone", err)
	}
}
