package main

import (
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

const (
	// sampleEvery is chosen not to divide the sender's interval of 50 ms.
	sampleEvery = 23 * time.Millisecond
	patience    = 2 * time.Minute
)

type plan struct {
	maxFlows int

	flows, joins int
	hold         time.Duration

	rate               int
	duration, lifetime time.Duration
}

// column holds the results for one way of forwarding.
type column struct {
	forward      l4.Forward
	joins        []span
	hold, stream span
	// rate is the new flows a second that the benchmark managed to open.
	rate float64
}

// span is what the pair did over some time.
type span struct {
	elapsed                time.Duration
	senderCPU, receiverCPU time.Duration
	records                uint64
	lags                   []time.Duration
}

type pair struct{ sender, receiver *node }

// watch samples the receiver until done says so.
func (p pair) watch(begin func() error, done func(Reading) bool) (span, error) {
	sender, errSender := p.sender.read()
	first, errReceiver := p.receiver.read()
	start := time.Now()
	if err := errors.Join(errSender, errReceiver, begin()); err != nil {
		return span{}, err
	}
	var s span
	for {
		time.Sleep(sampleEvery)
		r, err := p.receiver.read()
		if err != nil {
			return s, err
		}
		s.lags = append(s.lags, r.Lag)
		if done(r) {
			s.elapsed, s.receiverCPU, s.records = time.Since(start), r.CPU-first.CPU, r.Received-first.Received
			r, err = p.sender.read()
			s.senderCPU = r.CPU - sender.CPU
			return s, err
		}
		if r.Lag > patience {
			return s, fmt.Errorf("the receiver is more than %v behind", patience)
		}
	}
}

func nothing() error { return nil }

// join adds a node with an empty table, and waits until it has the sender's.
func (c *cluster) join(sender *node) (pair, span, error) {
	receiver, err := c.startNode()
	if err != nil {
		return pair{}, span{}, err
	}
	p := pair{sender, receiver}
	if err := sender.syncWith(receiver); err != nil {
		return p, span{}, err
	}
	s, err := p.watch(func() error { return receiver.syncWith(sender) }, func(r Reading) bool { return r.Joined && r.Complete })
	return p, s, err
}

func (p plan) measure(forward l4.Forward) (column, error) {
	c := column{forward: forward}
	for _, step := range []func(*cluster, *node, *column) error{p.measureJoins, p.measureStream} {
		cluster := newCluster(Setup{forward, p.maxFlows})
		sender, err := cluster.startNode()
		if err == nil {
			err = step(cluster, sender, &c)
		}
		if err := errors.Join(err, cluster.Close()); err != nil {
			return c, err
		}
	}
	return c, nil
}

func (p plan) measureJoins(cluster *cluster, sender *node, c *column) error {
	log.Printf("%s: joining a node with %d flows", c.forward, p.flows)
	if err := sender.drive(c.forward, func(t *traffic, lane int) (err error) {
		for i := lane; i < p.flows && err == nil; i += lanes {
			err = t.open(i)
		}
		return err
	}); err != nil {
		return err
	}

	for range p.joins {
		pair, join, err := cluster.join(sender)
		if err != nil {
			return err
		}
		c.joins = append(c.joins, join)
		if len(c.joins) == p.joins {
			// The newcomer's first round takes the copies back to their carrier.
			if _, err := pair.reversed().watch(nothing, func(r Reading) bool { return r.Complete }); err != nil {
				return err
			}
			end := time.Now().Add(p.hold)
			if c.hold, err = pair.watch(nothing, func(Reading) bool { return time.Now().After(end) }); err != nil {
				return err
			}
		}
		if err := errors.Join(pair.receiver.checkCopies(sender, p.flows), pair.receiver.stop()); err != nil {
			return err
		}
	}
	return nil
}

func (p pair) reversed() pair { return pair{p.receiver, p.sender} }

func (p plan) measureStream(cluster *cluster, sender *node, c *column) error {
	log.Printf("%s: opening %d flows a second", c.forward, p.rate)
	pair, _, err := cluster.join(sender)
	if err != nil {
		return err
	}

	var (
		start      = time.Now()
		stopped    = make(chan struct{})
		lastPacket time.Time
		errStream  error
	)
	go func() {
		defer close(stopped)
		errStream = sender.drive(c.forward, p.stream)
		lastPacket = time.Now()
	}()
	c.stream, err = pair.watch(nothing, func(r Reading) bool {
		select {
		case <-stopped:
			return r.At.Add(-r.Lag).After(lastPacket)
		default:
			return false
		}
	})
	<-stopped
	if err := errors.Join(errStream, err); err != nil {
		return err
	}
	if c.rate = float64(p.flowsIn(p.duration)) / lastPacket.Sub(start).Seconds(); c.rate < 0.98*float64(p.rate) {
		log.Printf("%s: this machine could open only %.0f flows a second; is it idle?", c.forward, c.rate)
	}
	// The lag says that every change has arrived. This checks that it is so.
	return pair.receiver.checkCopies(sender, p.standing())
}

func (p plan) flowsIn(d time.Duration) int { return int(d.Seconds() * float64(p.rate)) }

// standing is how many of the stream's flows are open at once.
func (p plan) standing() int { return p.flowsIn(min(p.lifetime, p.duration)) / lanes * lanes }

// stream opens a lane's flows at the planned rate, and resets each after its
// lifetime. If it cannot keep the rate, it takes longer.
func (p plan) stream(t *traffic, lane int) error {
	start, standing := time.Now(), p.standing()
	for i := lane; i < p.flowsIn(p.duration); i += lanes {
		for i > p.flowsIn(time.Since(start)) {
			time.Sleep(time.Millisecond)
		}
		if err := t.open(i); err != nil {
			return err
		}
		if i >= standing {
			if err := t.reset(i - standing); err != nil {
				return err
			}
		}
	}
	return nil
}
