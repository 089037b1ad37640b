package test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/lbd/lbd/internal/lab"
)

// witness records what happens to Kubernetes clients. It looks beneath
// client-go too, which retries failed reads and reports a cut watch as ended.
type witness struct {
	host    *lab.Host
	cluster *cluster

	connections, requests, deferred, watchesEnded, openWatches atomic.Int64
	failedRequests, brokenWatches                              faults
}

// faults is a list that goroutines share.
type faults struct {
	mu   sync.Mutex
	errs []error
}

func (f *faults) add(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.errs = append(f.errs, err)
}

func (f *faults) all() []error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.errs
}

// hasWatches returns nil once each of n watches is open, or known to be broken.
func (w *witness) hasWatches(n int) error {
	if open := int(w.openWatches.Load()); open+len(w.brokenWatches.all()) < n {
		return fmt.Errorf("%d of %d watches are open", open, n)
	}
	return nil
}

func (w *witness) dial(ctx context.Context, network, address string) (net.Conn, error) {
	w.connections.Add(1)
	limited, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	conn, err := w.host.Dial(limited, network, address)
	if err != nil && ctx.Err() == nil {
		w.failedRequests.add(err)
	}
	return conn, err
}

func (w *witness) wrap(next http.RoundTripper) http.RoundTripper {
	return witnessedTransport{w, next}
}

type witnessedTransport struct {
	*witness
	next http.RoundTripper
}

func (w witnessedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	w.requests.Add(1)
	response, err := w.next.RoundTrip(request)
	if err != nil {
		if !errors.Is(request.Context().Err(), context.Canceled) {
			w.failedRequests.add(fmt.Errorf("%s %s: %w", request.Method, request.URL, err))
		}
		return nil, err
	}

	server := response.TLS.PeerCertificates[0].DNSNames[0]
	switch {
	case response.StatusCode < http.StatusMultipleChoices:
		response.Body = &witnessedBody{ReadCloser: response.Body, witness: w.witness, request: request, server: server}
	case response.StatusCode == http.StatusTooManyRequests && response.Header.Get("Retry-After") != "" && w.cluster.isStopping(server):
		// This is how --shutdown-send-retry-after sends an open connection elsewhere.
		w.deferred.Add(1)
	default:
		w.failedRequests.add(fmt.Errorf("%s %s: %s answered %s", request.Method, request.URL, server, response.Status))
	}
	return response, nil
}

// witnessedBody judges how a response ends. A watch may end only cleanly, and
// only because its server is stopping.
type witnessedBody struct {
	io.ReadCloser
	witness *witness
	request *http.Request
	server  string
	end     sync.Once
}

func (b *witnessedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(b.request.Context().Err(), context.Canceled) {
		b.end.Do(func() { b.judge(err) })
	}
	return n, err
}

func (b *witnessedBody) judge(end error) {
	clean := errors.Is(end, io.EOF)
	fault := fmt.Errorf("%s %s: the answer from %s ended with: %w", b.request.Method, b.request.URL, b.server, end)
	switch {
	case !b.request.URL.Query().Has("watch"):
		if !clean {
			b.witness.failedRequests.add(fault)
		}
	case clean && b.witness.cluster.isStopping(b.server):
		b.witness.watchesEnded.Add(1)
	default:
		b.witness.brokenWatches.add(fault)
	}
}
