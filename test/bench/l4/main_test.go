package main

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// prepared returns traffic on ten established flows.
func prepared(t *testing.T, sub subject) *traffic {
	t.Helper()
	sender, err := plan{dir: labtest.Dir(t)}.open(sub, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := sender.Close(); err != nil {
			t.Error(err)
		}
	})
	if err := sender.prepare(scenario{flows: 10}); err != nil {
		t.Fatal(err)
	}
	return sender
}

func TestEveryPathForwardsEveryPacket(t *testing.T) {
	for _, sub := range lbdSubjects {
		t.Run(sub.key, func(t *testing.T) {
			cost, err := prepared(t, sub).sample(1000)
			if err != nil || cost <= 0 {
				t.Errorf("sample = %v, %v; want a cost", cost, err)
			}
		})
	}
}

// The kernel reports only a batch's last verdict, which here is a good one.
func TestOneUnforwardedPacketFailsTheBatch(t *testing.T) {
	for _, sub := range lbdSubjects {
		t.Run(sub.key, func(t *testing.T) {
			sender := prepared(t, sub)
			sender.flows[5].dst.addr = [4]byte{192, 0, 2, 1}
			_, err := sender.sample(10)
			if want := "counted 9 packets forwarded, not 10"; err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("sample failed with %v, want %q", err, want)
			}
		})
	}
}
