package main

import (
	"runtime"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// prepared returns traffic from two senders, on ten established flows.
func prepared(t *testing.T, sub subject, at site) *traffic {
	t.Helper()
	sender, err := plan{dir: labtest.Dir(t)}.open(sub, at, []int{0, runtime.NumCPU() - 1})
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

// Loading lbd is slow, so each path is tried at one hook and with one family.
func TestEveryPacketOfABatchMustBeForwarded(t *testing.T) {
	sites := map[string]site{"dsr": {0, ipv4, xdp}, "ipip": {0, ipv6, xdp}, "nat": {0, ipv4, tc}, "reply": {0, ipv6, xdp}}
	for _, sub := range lbdSubjects {
		t.Run(sub.key, func(t *testing.T) {
			traffic := prepared(t, sub, sites[sub.key])
			for _, p := range []pace{inTurns, atOnce} {
				if cost, err := traffic.sample(1000, p); err != nil || cost <= 0 {
					t.Errorf("sample = %v, %v; want a cost", cost, err)
				}
			}

			// The kernel reports only a batch's last verdict, which here is a good one.
			traffic.senders[0].flows[2].dst.addr = [4]byte{192, 0, 2, 1}
			_, err := traffic.sample(10, atOnce)
			if want := "counted 9 packets forwarded, not 10"; err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("sample failed with %v, want %q", err, want)
			}
		})
	}
}
