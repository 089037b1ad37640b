package rolling

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/fleet"
	"github.com/lbd/lbd/test/internal/rig"
)

const grpcPort = "50051"

// grpcBackend is a grpc-go server with the health service, which does for both
// probes and work: a client names itself where a probe names no service.
type grpcBackend struct {
	health.UnimplementedHealthServer
	index int
	host  *lab.Host
	calls *callLog

	unready atomic.Bool
	server  *grpc.Server
	// stopping ends the streams.
	stopping chan struct{}
}

func (b *grpcBackend) start(t *testing.T) {
	t.Helper()
	listener, err := b.host.Listen("tcp", net.JoinHostPort("", grpcPort))
	rig.Check(t, err)
	server := grpc.NewServer()
	b.server, b.stopping = server, make(chan struct{})
	b.unready.Store(false)
	health.RegisterHealthServer(server, b)
	go func() { _ = server.Serve(listener) }() // A failure shows in the probes.
	t.Cleanup(server.Stop)
}

// stop sends GOAWAY, ends the streams and finishes the calls.
func (b *grpcBackend) stop() {
	close(b.stopping)
	b.server.GracefulStop()
}

func (b *grpcBackend) Check(_ context.Context, request *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	if request.Service != "" {
		b.calls.add(request.Service, b.index)
	} else if b.unready.Load() {
		return &health.HealthCheckResponse{Status: health.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, nil
}

func (b *grpcBackend) Watch(_ *health.HealthCheckRequest, stream health.Health_WatchServer) error {
	if err := stream.Send(&health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}); err != nil {
		return err
	}
	select {
	case <-b.stopping:
	case <-stream.Context().Done():
	}
	return nil
}

// callLog holds the calls that three backends have served, in order. It is a
// [spread] of clients: each is where its last call went.
type callLog struct {
	mu    sync.Mutex
	calls []loggedCall
}

type loggedCall struct {
	at      time.Time
	client  string
	backend int
}

func (l *callLog) add(client string, backend int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, loggedCall{time.Now(), client, backend})
}

func (l *callLog) all() []loggedCall {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls
}

func (l *callLog) at(t time.Time) fleet.Load {
	where := map[string]int{}
	for _, c := range l.all() {
		if !c.at.After(t) {
			where[c.client] = c.backend
		}
	}
	load := make(fleet.Load, 3)
	for _, backend := range where {
		load[backend]++
	}
	return load
}

func (l *callLog) allCalledSince(t time.Time) error {
	called := map[string]bool{}
	for _, c := range l.all() {
		if c.at.After(t) {
			called[c.client] = true
		}
	}
	if len(called) != rollClients {
		return fmt.Errorf("%d of %d clients have made a call", len(called), rollClients)
	}
	return nil
}

func (l *callLog) movesSince(t time.Time) (moves int) {
	where := map[string]int{}
	for _, c := range l.all() {
		if c.at.After(t) && where[c.client] != c.backend {
			moves++
		}
		where[c.client] = c.backend
	}
	return moves
}

func (l *callLog) requests(after, through time.Time) fleet.Load {
	load := make(fleet.Load, 3)
	for _, c := range l.all() {
		if c.at.After(after) && !c.at.After(through) {
			load[c.backend]++
		}
	}
	return load
}
