package socket

import (
	"bytes"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"slices"
	"testing"
)

// tape keeps what is written, and fails the next write with fault.
type tape struct {
	net.Conn
	writes [][]byte
	fault  error
}

func (t *tape) Write(p []byte) (int, error) {
	if fault := t.fault; fault != nil {
		t.fault = nil
		return 0, fault
	}
	t.writes = append(t.writes, bytes.Clone(p))
	return len(p), nil
}

// chopper writes in records, as TLS does.
type chopper struct{ net.Conn }

func (c chopper) Write(p []byte) (int, error) {
	for record := range slices.Chunk(p, maxGathered/4) {
		if _, err := c.Conn.Write(record); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func chopped(raw net.Conn) *Conn {
	c := New(raw)
	c.Conn = chopper{c.ForTLS()}
	return c
}

func TestABatchOfRecordsTakesFewWrites(t *testing.T) {
	raw, batch := &tape{}, make([]byte, 2*maxGathered+1)
	_, _ = rand.Read(batch)
	c := chopped(raw)
	if err := c.WriteBatch(batch); err != nil || len(raw.writes) != 3 || !bytes.Equal(slices.Concat(raw.writes...), batch) {
		t.Fatalf("got %v and %d writes, want the batch in 3", err, len(raw.writes))
	}
	if _, err := c.Write([]byte("alert")); err != nil || len(raw.writes) != 4 {
		t.Errorf("got %v and %d writes, want a record outside a batch to leave at once", err, len(raw.writes))
	}
}

func TestNothingFollowsALostRecord(t *testing.T) {
	for _, size := range []int{1, 2 * maxGathered} {
		raw := &tape{fault: os.ErrDeadlineExceeded}
		c := chopped(raw)
		for range 2 {
			if err := c.WriteBatch(make([]byte, size)); !errors.Is(err, os.ErrDeadlineExceeded) || len(raw.writes) > 0 {
				t.Errorf("%d bytes: got %v and %d writes, want the first error and none", size, err, len(raw.writes))
			}
		}
	}
}
