package socket

import (
	"testing"
	"time"
)

// traffic is a steady series of responses, with one poll for each.
type traffic struct {
	perSecond, bytes int
	waited           time.Duration
}

var busyTraffic = traffic{perSecond: 20_000, bytes: 1 << 10, waited: 2 * time.Millisecond}

// play gives the poller the traffic for the length of three samples, and returns the time at its end.
func (tr traffic) play(p *Poller, now time.Time) time.Time {
	for end := now.Add(3 * sampleLength); now.Before(end); now = now.Add(time.Second / time.Duration(tr.perSecond)) {
		p.NoteResponse(tr.waited)
		p.coalescer.inputBytes += tr.bytes
		p.coalescer.update(now)
	}
	return now
}

func TestBusyLoopPausesForTheRestOfTheInterval(t *testing.T) {
	var p Poller
	busyTraffic.play(&p, time.Now())
	for poll, want := range map[time.Duration]time.Duration{pollInterval / 4: 3 * pollInterval / 4, 2 * pollInterval: 0} {
		if got := p.coalescer.pauseAfter(poll); got != want {
			t.Errorf("a poll of %v is followed by a pause of %v, want %v", poll, got, want)
		}
	}
}

func TestPausesEndWhenTheyWouldDoHarm(t *testing.T) {
	for name, tr := range map[string]traffic{
		"few responses":   {perSecond: 2000, bytes: 1 << 10, waited: 2 * time.Millisecond},
		"fast responses":  {perSecond: 20_000, bytes: 1 << 10, waited: 200 * time.Microsecond},
		"large responses": {perSecond: 20_000, bytes: 64 << 10, waited: 2 * time.Millisecond},
	} {
		var p Poller
		tr.play(&p, busyTraffic.play(&p, time.Now()))
		if got := p.coalescer.pauseAfter(0); got != 0 {
			t.Errorf("with %s, the loop pauses for %v", name, got)
		}
	}
}

func TestFirstPollAfterIdlingDoesNotPause(t *testing.T) {
	var p Poller
	p.coalescer.update(busyTraffic.play(&p, time.Now()).Add(time.Second))
	if got := p.coalescer.pauseAfter(0); got != 0 {
		t.Errorf("the loop pauses for %v", got)
	}
}
