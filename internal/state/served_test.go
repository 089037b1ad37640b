package state

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

func onPort(port uint16) model.Listener {
	return model.Listener{Protocol: l4.TCP, Address: netip.AddrPortFrom(netip.MustParseAddr("10.0.0.100"), port)}
}

// startWith does to stateDir what a successful start does.
func startWith(dirs config.Dirs, hook l4.Hook, listeners ...model.Listener) {
	cfg := &config.Config{Node: config.Node{Dirs: dirs, Hook: hook}}
	for _, l := range listeners {
		cfg.Services = append(cfg.Services, model.Service{Protocol: l.Protocol, Listen: []netip.AddrPort{l.Address}})
	}
	LoadServed(dirs, discard).Record(cfg)
}

func expectServed(t *testing.T, dirs config.Dirs, want map[model.Listener]bool) {
	t.Helper()
	record := LoadServed(dirs, discard)
	for l, served := range want {
		if record.MayHaveServed(l) != served {
			t.Errorf("%v: served is %t", l, !served)
		}
	}
}

func TestOnlyWhatBypassedTheFirewallCountsAsServed(t *testing.T) {
	dirs := config.Dirs{StateDir: t.TempDir()}
	loopback := model.Listener{Protocol: l4.TCP, Address: netip.MustParseAddrPort("127.0.0.1:80")}
	startWith(dirs, l4.HookUserspace, onPort(1))
	startWith(dirs, l4.HookAuto, onPort(2), loopback)
	startWith(dirs, l4.HookTC, onPort(3))
	expectServed(t, dirs, map[model.Listener]bool{onPort(1): false, onPort(2): true, onPort(3): true, loopback: false, {Protocol: l4.UDP, Address: onPort(2).Address}: false})
}

func TestTheServedRecordDropsWhatLeftLongestAgo(t *testing.T) {
	dirs := config.Dirs{StateDir: t.TempDir()}
	const batch = maxServed / 8
	for n := range 9 {
		listeners := []model.Listener{onPort(65535)}
		for i := range batch {
			listeners = append(listeners, onPort(uint16(1+n*batch+i)))
		}
		startWith(dirs, l4.HookAuto, listeners...)
	}
	expectServed(t, dirs, map[model.Listener]bool{onPort(65535): true, onPort(batch): false, onPort(2 * batch): true})
}

func TestAnUnreadableServedRecordStopsNothingAndIsKept(t *testing.T) {
	for _, text := range []string{"", `{"version":1,"listen`, `{"version":1,"listeners":[{"address":"?"}]}`, `{"version":2}`} {
		dirs := config.Dirs{StateDir: stateDirWith(t, "served.json", text)}
		expectServed(t, dirs, map[model.Listener]bool{onPort(1): true})
		startWith(dirs, l4.HookAuto, onPort(1))
		expectServed(t, dirs, map[model.Listener]bool{onPort(1): true, onPort(2): false})

		aside, _ := filepath.Glob(filepath.Join(dirs.StateDir, "served.json.unread-*"))
		if len(aside) != 1 {
			t.Fatalf("%q was set aside as %q", text, aside)
		}
		if kept, _ := os.ReadFile(aside[0]); string(kept) != text {
			t.Errorf("%q became %q", text, kept)
		}
	}
}

func TestTheFirstReleasesProofLastsUntilAStartSucceeds(t *testing.T) {
	for name, step := range map[string]func(config.Dirs) error{
		"a failed start with another pinDir": func(dirs config.Dirs) error {
			defer NewPinRecord(dirs.StateDir).RemoveIfUnused()
			return NewPinRecord(dirs.StateDir).Claim(config.Node{Dirs: dirs, Hook: l4.HookAuto})
		},
		"a start in userspace": func(dirs config.Dirs) error {
			startWith(dirs, l4.HookUserspace, onPort(2))
			return nil
		},
		"a detach": Detach,
		"a detach that cannot write": func(dirs config.Dirs) error {
			draft := filepath.Join(dirs.StateDir, "served.json.new")
			defer os.Remove(draft)
			if err := os.Mkdir(draft, 0o700); err != nil {
				return err
			}
			return Detach(dirs)
		},
	} {
		t.Run(name, func(t *testing.T) {
			earlier := filepath.Join(t.TempDir(), "pins")
			dirs := config.Dirs{StateDir: stateDirWith(t, "pindir.json", `{"version":1,"pinDir":"`+earlier+`"}`), PinDir: earlier + "-moved"}
			if err := step(dirs); err != nil {
				t.Fatal(err)
			}
			expectServed(t, dirs, map[model.Listener]bool{onPort(1): true})
			startWith(dirs, l4.HookAuto, onPort(1))
			expectServed(t, dirs, map[model.Listener]bool{onPort(1): true, onPort(2): false})
		})
	}
}

func TestAStartThatWasKilledHasServedNothing(t *testing.T) {
	dirs := config.Dirs{StateDir: t.TempDir(), PinDir: t.TempDir()}
	if err := NewPinRecord(dirs.StateDir).Claim(config.Node{Dirs: dirs, Hook: l4.HookAuto}); err != nil {
		t.Fatal(err)
	}
	expectServed(t, dirs, map[model.Listener]bool{onPort(1): false})
}
