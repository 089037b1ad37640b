package test

import (
	"net"
	"strings"
	"testing"
)

func TestDoctorCountsNoOneShotFlowsAsRoomInUse(t *testing.T) {
	t.Parallel()
	f := newFaultRig(t, usualMode)
	f.config.maxFlows, f.config.node = room, []string{"natPorts: 2000-2063"}
	f.addBackend().nameUDPCallers(f.config.members[0].ip)
	f.config.service, f.config.web = []string{"protocol: udp"}, nil
	f.launch()

	var flows []*udpFlow
	for range room * 9 / 10 {
		socket, err := f.client.Dial(t.Context(), "udp", net.JoinHostPort(vip, echoPort))
		check(t, err)
		defer socket.Close()
		flows = append(flows, &udpFlow{Conn: socket})
	}
	exchange := func() {
		for _, flow := range flows {
			check(t, flow.ping())
		}
	}

	exchange()
	if n := f.status().Flows; n != len(flows) {
		t.Fatalf("the table has %d flows, want %d", n, len(flows))
	}
	if found := f.doctor(); strings.Contains(found.output, "in use") {
		t.Errorf("doctor warns of one-shot flows: %q", found.complaints())
	}

	exchange() // A second one makes each a session.
	found := f.doctor()
	found.expect(diagnosedWarning, "lbd", "57 of 64 flows in use")
	found.expect(diagnosedWarning, "nat ports", "ports are in use")
}
