package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"
)

// Stream is a request that stays open in both directions.
type Stream struct {
	Answer
	up   io.WriteCloser
	down io.Reader
}

// OpenStream returns once the response has begun.
func (c *WebConn) OpenStream(t *testing.T) *Stream {
	t.Helper()
	body, up := io.Pipe()
	// This only keeps a test from hanging.
	ctx, cancel := context.WithTimeout(t.Context(), 4*Patience)
	context.AfterFunc(ctx, func() { up.CloseWithError(ctx.Err()) })
	t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+"/stream", body)
	Check(t, err)
	response, err := c.RoundTrip(request) //nolint:bodyclose // The cleanup ends it.
	Check(t, err)
	a, err := c.answer(response)
	Check(t, err)
	if a.Status != http.StatusOK {
		t.Fatalf("a stream got %+v", a)
	}
	return &Stream{a, up, response.Body}
}

// Finish checks that the stream still works, and ends cleanly.
func (s *Stream) Finish() error {
	const words = "last words"
	_, err := io.WriteString(s.up, words)
	s.up.Close()
	echoed, readErr := io.ReadAll(s.down)
	if err = errors.Join(err, readErr); err != nil || string(echoed) != words {
		return errors.Join(fmt.Errorf("a stream to %s ended with %q", s.Backend, echoed), err)
	}
	return nil
}

// Streams is a set of open streams.
type Streams []*Stream

// Finish checks that every stream still works, and ends cleanly.
func (ss Streams) Finish(t *testing.T) {
	t.Helper()
	for _, s := range ss {
		Check(t, s.Finish())
	}
}

// ExpectResets only reads, until every stream has broken off. That must happen
// from earliest to latest after since.
func (ss Streams) ExpectResets(t *testing.T, since time.Time, earliest, latest time.Duration) {
	t.Helper()
	delays := make([]time.Duration, len(ss))
	var readers sync.WaitGroup
	for i, s := range ss {
		readers.Go(func() {
			if _, err := io.ReadAll(s.down); err == nil {
				t.Error("a stream ended as if it were whole")
			}
			delays[i] = time.Since(since)
		})
	}
	readers.Wait()
	first, last := slices.Min(delays), slices.Max(delays)
	t.Logf("%d streams were reset after %v to %v", len(ss), Round(first), Round(last))
	if first < earliest || last > latest {
		t.Errorf("want from %v to %v", earliest, latest)
	}
}
