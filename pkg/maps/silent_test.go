package maps

import (
	"testing"
	"time"
)

const (
	halfCloseTimeout = time.Duration(bpfTicksHALF_CLOSE_TIMEOUT) * tick
	silence          = 30 * time.Second
)

func (r *rig) wantSilent(kind SilenceKind, want int) {
	r.Helper()
	if flows, err := r.Silent(kind, silence, 100); err != nil || len(flows) != want {
		r.Fatalf("got %d silent flows of kind %d (%v), want %d", len(flows), kind, err, want)
	}
}

func (r *rig) wantTimedOut(want int) {
	r.Helper()
	if flows, err := r.TimedOut(); err != nil || len(flows) != want {
		r.Fatalf("got %+v as timed out (%v), want %d", flows, err, want)
	}
}

func TestAfterOneFINAFlowLastsOnlyWhileBothEndsAnswer(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	client := 0
	for _, closer := range []string{"client", "backend"} {
		for answering, lasts := range map[string]bool{"neither": false, "client": false, "backend": false, "both": true} {
			client++
			c := r.connect(client)
			// A backend repeats its FIN for minutes.
			fromClient, fromBackend := c.up, c.down.with(fin|ack, backendNext, clientNext)
			if closer == "client" {
				fromClient, fromBackend = c.up.with(fin|ack, clientNext, backendNext), c.down
				r.forward(fromClient)
			} else {
				r.forward(fromBackend)
			}

			r.age(halfCloseTimeout * 2 / 3)
			r.wantSilent(SilentHalfClosed, 1)
			if answering == "backend" || answering == "both" {
				r.forward(fromBackend)
			}
			if answering == "client" || answering == "both" {
				r.forward(fromClient)
			}
			r.age(halfCloseTimeout * 2 / 3)
			r.sweep()
			if got := r.counters().Flows == 1; got != lasts {
				t.Fatalf("closed by the %s, with %s answering, it lasted: %v", closer, answering, got)
			}

			r.age(halfCloseTimeout)
			r.sweep()
			r.wantFlows(0)
			r.wantTimedOut(1)
		}
	}
}

func TestOnlyABackendThatSentDataLastIsAsked(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	acknowledged, vanished := r.connect(0), r.connect(1)
	r.forward(acknowledged.down.carrying(10))
	r.forward(acknowledged.up)
	r.forward(vanished.down.carrying(10))
	r.age(silence)
	r.wantSilent(SilentUnacknowledged, 1)

	// Its answer must not keep the flow from the idle timeout.
	r.forward(vanished.down)
	r.wantSilent(SilentUnacknowledged, 1)
	r.forward(vanished.down.with(rst, backendNext, 0))
	r.wantFlows(1)
}

func TestWithoutNATAnUnresponsiveClientStopsCountingAndMayReturn(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	asleep, awake := r.connect(0), r.connect(1)

	// Silence is no evidence until the client has been asked.
	r.age(2 * halfCloseTimeout)
	r.wantSilent(SilentDirect, 2)
	r.wantFlows(2)
	r.forward(awake.up)
	r.wantSilent(SilentDirect, 1)
	r.sweep()
	r.wantFlows(1)

	r.weigh(0, 1)
	r.wantSent(arriving(asleep.up.bytes()), toBackend(asleep.up.bytes()))
	r.wantFlows(2)
}

func TestWithoutNATAHalfClosedClientIsAskedOnceItCannotBeInTimeWait(t *testing.T) {
	r := flowRig(t, PathDSR, 64, 0)
	c := r.connect(0)
	r.close(c)
	for range 3 {
		r.age(time.Minute)
		r.wantSilent(SilentFinishing, 0)
		r.age(silence)
		r.wantSilent(SilentFinishing, 1)
		r.wantSilent(SilentFinishing, 0)
		r.sweep()
		r.forward(c.up)
	}
}

func TestOnlyOpenTCPConnectionsAreReportedAsTimedOut(t *testing.T) {
	r := flowRig(t, PathNAT, 64, 100)
	r.connect(0)
	r.begin(r.opening(1))
	r.close(r.connect(2))
	r.age(2 * r.frontend().IdleTimeout)
	r.sweep()

	flows, err := r.TimedOut()
	if err != nil || len(flows) != 1 || flows[0].Client != r.client || flows[0].ClientExpects != backendNext || flows[0].BackendExpects != clientNext {
		t.Errorf("got %+v (%v)", flows, err)
	}
}
