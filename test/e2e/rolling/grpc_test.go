package rolling

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestGRPCBackendsRollAndGOAWAYEvensTheClients(t *testing.T) {
	rig.Parallel(t)
	t.Run("unready first", func(t *testing.T) { rollGRPC(t, true) })
	t.Run("without warning", func(t *testing.T) { rollGRPC(t, false) })
}

func rollGRPC(t *testing.T, warn bool) {
	rig.Parallel(t)
	r, calls := rig.New(t, rig.UsualMode), &callLog{}
	r.Config.Port, r.Config.L7 = grpcPort, []string{"balance: connection", "goaway: {rebalance: true}"}
	r.Config.Pool = []string{"protocol: h2", fmt.Sprintf("health: {type: grpc, interval: %v}", rig.ProbeInterval)}
	backends := make([]*grpcBackend, 3)
	for i := range backends {
		host, _ := r.AddServer("b")
		backends[i] = &grpcBackend{index: i, host: host, calls: calls}
		backends[i].start(t)
	}
	r.StartLBD()
	r.AwaitState(rig.Ready, "b1", "b2", "b3")
	clients := startGRPCClients(r)
	defer clients.stop() // before any backend does
	const goAways = "lbd_l7_goaways_total"

	began := time.Now()
	var returned time.Time
	var dialsBefore int64
	var goAwaysBefore float64
	for _, b := range backends {
		eventually.Succeeds(t, rig.Patience, func() error {
			if load := calls.at(time.Now()); load.Total() != rollClients || load[b.index] == 0 {
				return fmt.Errorf("with the clients at %v, a restart of %s proves nothing", load, b.host)
			}
			return nil
		})
		if warn {
			b.unready.Store(true)
			r.AwaitState(rig.Draining, b.host.String())
		}
		b.stop()
		r.AwaitState(rig.Draining, b.host.String())
		// Until now a refused call was resent anywhere. The next shows where its client has gone.
		drained := time.Now()
		eventually.Succeeds(t, rig.Patience, func() error { return calls.allCalledSince(drained) })
		dialsBefore, goAwaysBefore = clients.dials.Load(), r.Metrics().Sum(goAways)
		returned = time.Now()
		b.start(t)
		r.AwaitState(rig.Ready, b.host.String())
	}
	moves := expectRebalance(t, "clients", calls, returned, 30*time.Second)
	expectEvenRequests(t, calls.requests, began, returned)
	clients.stop()

	// A GOAWAY that sends a client back to the same backend is a move too.
	sent, dials := int(r.Metrics().Sum(goAways)-goAwaysBefore), int(clients.dials.Load()-dialsBefore)
	if fewest := calls.at(returned).FewestMoves(); 2*max(sent, dials) > 3*fewest {
		t.Errorf("lbd sent %d GOAWAYs, and the clients made %d connections; %d would do", sent, dials, fewest)
	}
	if late := calls.movesSince(returned) - moves; late > 0 {
		t.Errorf("%d clients moved after %v of stillness", late, quietPeriod)
	}
	if r.Metrics().Sum(goAways, `reason="rebalance"`) == 0 {
		t.Error("lbd counts no GOAWAY for rebalancing")
	}
	t.Logf("after the last return lbd sent %d GOAWAYs, and the clients made %d connections", sent, dials)
	r.ExpectNoResets()
}

// grpcClients each have a connection of their own. They call at a steady rate,
// and keep a stream open, which holds on to a connection that has had GOAWAY.
type grpcClients struct {
	dials atomic.Int64
	// stop lets the calls finish.
	stop func()
}

// startGRPCClients fails the test for any call or stream that fails.
func startGRPCClients(r *rig.Rig) *grpcClients {
	t, clients := r.T, &grpcClients{}
	t.Helper()
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	clients.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(clients.stop)
	dial := func(ctx context.Context, address string) (net.Conn, error) {
		clients.dials.Add(1)
		return r.Client.Dial(ctx, "tcp", address)
	}

	const interval = rollClients * time.Second / offeredRollRate
	began := time.Now()
	for i := range rollClients {
		conn, err := grpc.NewClient("passthrough:///"+net.JoinHostPort(rig.VIP, grpcPort), grpc.WithContextDialer(dial),
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry())
		rig.Check(t, err)
		api, name := health.NewHealthClient(conn), fmt.Sprint("client", i)
		running.Go(func() {
			if err := keepStreaming(ctx, api); ctx.Err() == nil {
				t.Errorf("the stream of %s broke: %v", name, err)
			}
		})
		running.Go(func() {
			defer conn.Close()
			if err := keepCalling(ctx, api, name, began.Add(interval*time.Duration(i)/rollClients), interval); err != nil {
				t.Errorf("a call of %s failed: %v", name, err)
			}
		})
	}
	return clients
}

// keepCalling keeps to a schedule until ctx ends or a call fails.
func keepCalling(ctx context.Context, api health.HealthClient, name string, next time.Time, interval time.Duration) error {
	for ; ; next = next.Add(interval) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Until(next)):
		}
		limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), rig.Patience)
		_, err := api.Check(limited, &health.HealthCheckRequest{Service: name})
		cancel()
		if err != nil {
			return err
		}
	}
}

// keepStreaming opens another stream whenever one ends cleanly.
func keepStreaming(ctx context.Context, api health.HealthClient) error {
	for {
		stream, err := api.Watch(ctx, &health.HealthCheckRequest{})
		for err == nil {
			_, err = stream.Recv()
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
	}
}
