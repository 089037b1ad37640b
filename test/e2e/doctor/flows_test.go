package doctor

import (
	"net"
	"strings"
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

func TestDoctorCountsNoOneShotFlowsAsRoomInUse(t *testing.T) {
	rig.Parallel(t)
	const room = 64
	f := rig.NewFaultRig(t, rig.UsualMode)
	f.Config.MaxFlows, f.Config.Node = room, []string{"natPorts: 2000-2063"}
	f.AddBackend().ServeUDP(f.Config.Members[0].IP)
	f.Config.Service, f.Config.Web = []string{"protocol: udp"}, nil
	f.Launch()

	var flows []*rig.UDPFlow
	for range room * 9 / 10 {
		socket, err := f.Client.Dial(t.Context(), "udp", net.JoinHostPort(rig.VIP, rig.EchoPort))
		rig.Check(t, err)
		defer socket.Close()
		flows = append(flows, &rig.UDPFlow{Conn: socket})
	}
	exchange := func() {
		for _, flow := range flows {
			rig.Check(t, flow.Ping())
		}
	}

	exchange()
	if n := f.Status().Flows; n != len(flows) {
		t.Fatalf("the table has %d flows, want %d", n, len(flows))
	}
	if found := f.Doctor(); strings.Contains(found.Output, "in use") {
		t.Errorf("doctor warns of one-shot flows: %q", found.Problems())
	}

	exchange() // A second one makes each a session.
	found := f.Doctor()
	found.Expect(rig.LevelWarn, "lbd", "57 of 64 flows in use")
	found.Expect(rig.LevelWarn, "nat ports", "ports are in use")
}
