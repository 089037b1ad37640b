package main

import (
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/pkg/l4"
)

func TestMain(m *testing.M) {
	serveIfNode()
	labtest.Main(m)
}

func TestASmallRunIsMeasured(t *testing.T) {
	labtest.NeedRoot(t)
	t.Parallel()
	p := plan{maxFlows: 8192, flows: 2000, joins: 1, hold: time.Millisecond, rate: 4000, duration: 500 * time.Millisecond, lifetime: 125 * time.Millisecond}
	c, err := p.measure(l4.NAT)
	if err != nil {
		t.Fatal(err)
	}
	if c.joins[0].records < 2000 || c.joins[0].receiverCPU <= 0 || c.rate <= 0 || c.rate > 4100 || c.stream.records < 500 {
		t.Errorf("measured %+v", c)
	}
	if text := (report{p, []column{c}}).String(); !strings.Contains(text, "| Joining a node with 2000 flows | `nat` |") {
		t.Error(text)
	}
}

func TestAMissingCopyIsNoticed(t *testing.T) {
	labtest.NeedRoot(t)
	t.Parallel()
	cluster := newCluster(Setup{l4.DSR, 8192})
	defer cluster.Close()
	sender, err := cluster.startNode()
	if err != nil {
		t.Fatal(err)
	}
	pair, _, err := cluster.join(sender)
	if err == nil {
		err = pair.receiver.checkCopies(sender, 0)
	}
	if err == nil {
		err = sender.driveLane(l4.DSR, func(t *traffic) error { return t.open(0) })
	}
	if err != nil {
		t.Fatal(err)
	}
	if err := pair.receiver.checkCopies(sender, 1); err == nil || !strings.Contains(err.Error(), "the tables differ") {
		t.Errorf("got %v", err)
	}
}
