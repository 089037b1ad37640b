package admin_test

import (
	"encoding/json"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/admin"
)

// Running processes send and read these texts, which must never change.
const (
	reportV1 = `{"pid":871,"since":"2026-01-01T00:00:00Z","deadline":"2026-01-02T00:00:00Z","exiting":true,` +
		`"l7":[{"pool":"p","address":"10.0.0.11:443","connections":{"web":2},"requests":3,"watches":1,"replies":9}],` +
		`"l4":[{"service":"web","address":"10.0.0.11:443","connections":4}]}`
	ordersV1 = `{"stop":true,"l7":[{"pool":"p","address":"10.0.0.11:443","drain":true,"reset":true}],` +
		`"l4":[{"service":"web","address":"10.0.0.11:443","reason":"down"}]}`
)

func expectFormat[Message admin.Report | admin.Orders](t *testing.T, text string, want Message) {
	t.Helper()
	var got Message
	if err := json.Unmarshal([]byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, %v", got, err)
	}
	if written, err := json.Marshal(want); string(written) != text {
		t.Errorf("wrote %s, %v", written, err)
	}
}

func TestReportsAndOrdersOfVersion1(t *testing.T) {
	since, address := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), netip.MustParseAddrPort("10.0.0.11:443")
	expectFormat(t, reportV1, admin.Report{
		PID: 871, Since: since, Deadline: since.Add(24 * time.Hour), Exiting: true,
		L7: []admin.L7Load{{Pool: "p", Address: address, Connections: map[string]int{"web": 2}, Requests: 3, Watches: 1, Replies: 9}},
		L4: []admin.L4Load{{Service: "web", Address: address, Connections: 4}},
	})
	expectFormat(t, ordersV1, admin.Orders{
		Stop: true, L7: []admin.L7Order{{Pool: "p", Address: address, Drain: true, Reset: true}},
		L4: []admin.L4Order{{Service: "web", Address: address, Reason: "down"}},
	})
}
