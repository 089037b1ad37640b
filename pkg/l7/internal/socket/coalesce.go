package socket

import (
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A busy loop pauses between polls, as a network card coalesces interrupts. Waking for a packet costs more than handling it,
// and requests that are handled together share their writes to a backend.
const (
	// pollInterval is the least time from one poll to the next while the loop coalesces. A loop that has no time to spare
	// never pauses, since its polls take longer than this.
	pollInterval = 100 * time.Microsecond
	// slowResponse is the least wait for a response that counts towards busyRate. Pauses would be a large part of a shorter wait.
	slowResponse = 500 * time.Microsecond
	// busyRate is how many slow responses a second make the loop coalesce. With fewer, a pause would gather too little.
	busyRate = 6000
	// bulkRate is how many bytes of input a second stop the loop from coalescing, since pauses would slow large transfers down.
	bulkRate = 200e6
	// sampleLength is how long the traffic is counted for each decision.
	sampleLength = 10 * time.Millisecond
)

// coalescer decides from a loop's recent traffic whether the loop pauses between polls.
type coalescer struct {
	// slowResponses and inputBytes are counted from sampleBegan.
	sampleBegan               time.Time
	slowResponses, inputBytes int
	// active is the decision from the last complete sample. Only the polling goroutine uses it, so reading it needs no lock.
	active bool
}

// NoteResponse tells the poller how long a request has waited for its response to begin.
func (p *Poller) NoteResponse(waited time.Duration) {
	if waited >= slowResponse {
		p.coalescer.slowResponses++
	}
}

// update decides anew if the sample is complete.
func (c *coalescer) update(now time.Time) {
	if length := now.Sub(c.sampleBegan); length >= sampleLength {
		busy := float64(c.slowResponses)/length.Seconds() >= busyRate
		bulk := float64(c.inputBytes)/length.Seconds() >= bulkRate
		*c = coalescer{sampleBegan: now, active: busy && !bulk}
	}
}

// pauseAfter returns how long to pause after a poll that took so long.
func (c *coalescer) pauseAfter(poll time.Duration) time.Duration {
	if !c.active {
		return 0
	}
	return max(pollInterval-poll, 0)
}

// pause blocks the thread for d, plus the kernel's timer slack of 50 µs. [time.Sleep] would round d up to a millisecond. The
// call is raw because the runtime would otherwise hand the processor to another thread, which costs what the pause saves.
func pause(d time.Duration) {
	if d > 0 {
		length := unix.NsecToTimespec(d.Nanoseconds())
		_, _, _ = syscall.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0) // A signal only ends it early.
	}
}
