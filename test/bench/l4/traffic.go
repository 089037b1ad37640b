package main

import (
	"errors"
	"sync"
	"time"
)

// scenario is a kind of traffic: a column of the report.
type scenario struct {
	key, title string
	// flows is how many established flows take turns, though each CPU has at least one. With none, every packet
	// is a SYN from a new client.
	flows int
}

var scenarios = []scenario{
	{"one", "1 flow", 1},
	{"million", "1M flows", 1_000_000},
	{"new", "new flows", 0},
}

// pace says how several CPUs share the time.
type pace int

const (
	// inTurns has one CPU send at a time, a batch each.
	inTurns pace = iota
	atOnce
)

// traffic sends one scenario to one target, from one or more CPUs.
type traffic struct {
	subject subject
	target  target
	senders []*sender
	// flows counts the established flows of all senders.
	flows int
}

// newTraffic takes over the target, and closes it if it fails.
func newTraffic(sub subject, to target, cpus []int) (*traffic, error) {
	t := &traffic{subject: sub, target: to}
	for i, cpu := range cpus {
		w, err := newWrapper(to.program())
		if err != nil {
			return nil, errors.Join(err, t.Close())
		}
		t.senders = append(t.senders, &sender{wrapper: w, cpu: cpu, site: to.program().site, client: uint32(i) << 30})
	}
	return t, nil
}

// prepare brings the target to the scenario's steady state.
func (t *traffic) prepare(s scenario) error {
	if s.flows == 0 {
		// Fill the table, so that every later flow displaces an older one.
		_, err := t.send(tableFlows+batchPackets, anyFlows, inTurns)
		return err
	}
	for _, from := range t.senders {
		for left := max(1, s.flows/len(t.senders)); left > 0; left -= batchPackets {
			if err := t.connect(from, min(left, batchPackets)); err != nil {
				return err
			}
		}
		from.shuffle()
	}
	return nil
}

func (t *traffic) connect(from *sender, n int) error {
	t.flows += n
	w := work{opened: n, held: t.flows}
	err := onCPU(from.cpu, func() (err error) {
		w.packets, err = from.connect(n, t.subject.mode)
		return err
	})
	if err != nil {
		return err
	}
	return t.target.verify(w)
}

// sample returns the mean cost of about the given number of packets.
func (t *traffic) sample(packets int, p pace) (nanoseconds, error) {
	held := t.flows
	if held == 0 {
		// lbd's half-open flows may have expired while the others had their
		// turn. Fill their share of the table again, and then once more: until it
		// is crowded, lbd keeps old ones that would expire during the sample.
		if _, err := t.send(2*halfOpenFlows, anyFlows, inTurns); err != nil {
			return 0, err
		}
		held = halfOpenFlows
	}
	return t.send(packets, held, p)
}

// send times the packets in batches, checks the counters after each, and returns the mean cost.
func (t *traffic) send(packets, held int, p pace) (nanoseconds, error) {
	var total time.Duration
	sent := 0
	for sent < packets {
		each := max(1, min(packets-sent, batchPackets)/len(t.senders))
		w := work{packets: each * len(t.senders), held: held}
		if t.flows == 0 {
			w.opened = w.packets
		}
		elapsed, err := t.sendBatch(each, p)
		if err != nil {
			return 0, err
		}
		if err := t.target.verify(w); err != nil {
			return 0, err
		}
		total, sent = total+elapsed, sent+w.packets
	}
	return nanoseconds(total) / nanoseconds(sent), nil
}

// sendBatch has each sender send so many packets, and returns the sum of their times.
func (t *traffic) sendBatch(packets int, p pace) (total time.Duration, _ error) {
	var (
		loaded, done sync.WaitGroup
		turn         sync.Mutex
		times        = make([]time.Duration, len(t.senders))
		errs         = make([]error, len(t.senders))
	)
	loaded.Add(len(t.senders))
	for i, s := range t.senders {
		done.Go(func() {
			arrive := sync.OnceFunc(loaded.Done)
			defer arrive() // in case of an error, so that the others do not wait
			errs[i] = onCPU(s.cpu, func() (err error) {
				if err := s.load(packets, s.next); err != nil {
					return err
				}
				arrive()
				loaded.Wait()
				if p == inTurns {
					turn.Lock()
					defer turn.Unlock()
				}
				times[i], err = s.run()
				return err
			})
		})
	}
	done.Wait()
	for _, elapsed := range times {
		total += elapsed
	}
	return total, errors.Join(errs...)
}

func (t *traffic) Close() (err error) {
	for _, s := range t.senders {
		err = errors.Join(err, s.Close())
	}
	return errors.Join(err, t.target.Close())
}
