package l7_test

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	grpccredentials "google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	rpc "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// echoService has a call of each kind. Its unary call asks check first.
type echoService struct {
	rpc.UnimplementedTestServiceServer
	check func(ctx context.Context, body string) error
}

func (s echoService) UnaryCall(ctx context.Context, in *rpc.SimpleRequest) (*rpc.SimpleResponse, error) {
	return &rpc.SimpleResponse{Payload: in.Payload}, s.check(ctx, string(in.GetPayload().GetBody()))
}

func (echoService) StreamingOutputCall(in *rpc.StreamingOutputCallRequest, out rpc.TestService_StreamingOutputCallServer) error {
	for range 3 {
		if err := out.Send(&rpc.StreamingOutputCallResponse{Payload: in.Payload}); err != nil {
			return err
		}
	}
	return status.Error(codes.OutOfRange, "three is all")
}

func (echoService) StreamingInputCall(in rpc.TestService_StreamingInputCallServer) error {
	var sum rpc.StreamingInputCallResponse
	for {
		part, err := in.Recv()
		if err != nil {
			return in.SendAndClose(&sum)
		}
		sum.AggregatedPayloadSize += int32(len(part.Payload.Body))
	}
}

func (echoService) FullDuplexCall(both rpc.TestService_FullDuplexCallServer) error {
	for {
		part, err := both.Recv()
		if err == nil {
			err = both.Send(&rpc.StreamingOutputCallResponse{Payload: part.Payload})
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (w wire) serveGRPC(t *testing.T, check func(ctx context.Context, body string) error) netip.AddrPort {
	transport := insecure.NewCredentials()
	if config, _ := w.tlsConfigs(); w.tls {
		transport = grpccredentials.NewTLS(config)
	}
	server, listener := grpc.NewServer(grpc.Creds(transport)), frametest.Listen(t)
	rpc.RegisterTestServiceServer(server, echoService{check: check})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Address
}

func (r *rig) grpcClient() rpc.TestServiceClient {
	transport := insecure.NewCredentials()
	if _, config := r.front.tlsConfigs(); r.front.tls {
		transport = grpccredentials.NewTLS(config)
	}
	conn, err := grpc.NewClient("passthrough:///"+r.address, grpc.WithTransportCredentials(transport))
	must(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	return rpc.NewTestServiceClient(conn)
}

func payload(body string) *rpc.Payload { return &rpc.Payload{Body: []byte(body)} }

// pingPong sends one message each way.
func pingPong(t *testing.T, call rpc.TestService_FullDuplexCallClient, body string) {
	t.Helper()
	must(t, call.Send(&rpc.StreamingOutputCallRequest{Payload: payload(body)}))
	reply, err := call.Recv()
	must(t, err)
	equal(t, "the echo is whole", string(reply.Payload.Body) == body, true)
}

func TestAllFourKindsOfGRPCCall(t *testing.T) {
	body := pattern(300_000)
	pairings(t, []wire{h2, h2TLS}, func(t *testing.T, front, back wire) {
		client := start(t, front, back.pool("p", back.serveGRPC(t, func(ctx context.Context, _ string) error {
			return grpc.SetTrailer(ctx, metadata.Pairs("seen-bin", metadata.ValueFromIncomingContext(ctx, "sent-bin")[0]))
		}))).grpcClient()

		var trailer metadata.MD
		reply, err := client.UnaryCall(metadata.AppendToOutgoingContext(t.Context(), "sent-bin", "\x00\xff"), &rpc.SimpleRequest{Payload: payload(body)}, grpc.Trailer(&trailer))
		must(t, err)
		equal(t, "the unary echo is whole", string(reply.Payload.Body) == body, true)
		equal(t, "metadata", trailer.Get("seen-bin")[0], "\x00\xff")

		down, err := client.StreamingOutputCall(t.Context(), &rpc.StreamingOutputCallRequest{Payload: payload(body)})
		must(t, err)
		up, err := client.StreamingInputCall(t.Context())
		must(t, err)
		both, err := client.FullDuplexCall(t.Context())
		must(t, err)
		for range 3 {
			_, err = down.Recv()
			must(t, err)
			must(t, up.Send(&rpc.StreamingInputCallRequest{Payload: payload(body)}))
			pingPong(t, both, body)
		}

		_, err = down.Recv()
		equal(t, "the download's status", status.Convert(err).Message(), "three is all")
		sum, err := up.CloseAndRecv()
		must(t, err)
		equal(t, "bytes uploaded", int(sum.AggregatedPayloadSize), 3*len(body))
		must(t, both.CloseSend())
		_, err = both.Recv()
		equal(t, "the duplex call's end", err, io.EOF)
	})
}

func TestGRPCStatusesAreRetriedAndRefusalsAreGRPC(t *testing.T) {
	failing := h2.serveGRPC(t, func(context.Context, string) error { return status.Error(codes.Aborted, "not here") })
	r := start(t, h2, h2.pool("p", failing, h2.serveGRPC(t, func(context.Context, string) error { return nil })),
		withRoute(l7.Route{Retry: &l7.Retry{Attempts: 1, GRPCCodes: []int{int(codes.Aborted)}}}))
	client := r.grpcClient()
	call := func() *status.Status {
		_, err := client.UnaryCall(t.Context(), &rpc.SimpleRequest{Payload: payload("x")})
		return status.Convert(err)
	}
	for range 6 {
		equal(t, "with a second backend", call().Code(), codes.OK)
	}

	r.pools[0] = h2.pool("p", failing)
	r.apply()
	equal(t, "with its attempts spent", call().Code(), codes.Aborted)

	r.pools[0].RetryBudget = noBudget
	r.apply()
	equal(t, "with no budget", call().String(), "rpc error: code = Unavailable desc = lbd: the retry budget is spent")

	r.pools[0] = h2.pool("p")
	r.apply()
	equal(t, "with no backend", call().Code(), codes.Unavailable)
}

// At the deadline a grpc-go server resets the stream, which races the client's own timer.
func TestCallsWhoseDeadlinePassesGetDeadlineExceeded(t *testing.T) {
	backend := h2.serveGRPC(t, func(ctx context.Context, _ string) error {
		<-ctx.Done()
		return status.FromContextError(ctx.Err()).Err()
	})
	r := start(t, h2, h2.pool("p", backend))
	client, got := r.grpcClient(), make([]codes.Code, 500)
	concurrently(50, len(got), func(i int) {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := client.UnaryCall(ctx, &rpc.SimpleRequest{})
		got[i] = status.Code(err)
	})
	if others := slices.DeleteFunc(got, func(c codes.Code) bool { return c == codes.DeadlineExceeded }); len(others) > 0 {
		t.Errorf("%d calls got another status: %v", len(others), slices.Compact(others))
	}
}

func TestACallIsNeitherRetriedNorBlamedOnItsBackendAfterItsDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		fail func(server *frametest.Peer)
		want string
	}{
		"a reset":           {func(server *frametest.Peer) { _ = server.WriteRSTStream(1, http2.ErrCodeCancel) }, "4"},
		"a lost connection": {func(server *frametest.Peer) { server.Conn.Close() }, "4"},
		"a status":          {func(server *frametest.Peer) { server.Head(1, true, ":status", "200", "grpc-status", "10") }, "10"},
	} {
		t.Run(name, func(t *testing.T) {
			backend := frametest.Listen(t)
			r := start(t, h2, h2.pool("p", backend.Address),
				withRoute(l7.Route{Retry: &l7.Retry{Attempts: 1, Methods: []string{"POST"}, GRPCCodes: []int{int(codes.Aborted)}}}))
			client := r.dial()
			client.Head(1, true, frametest.Request("POST", "/a/b", "content-type", "application/grpc", "grpc-timeout", "1000u")...)
			server := backend.Peer()
			server.Message(1)
			time.Sleep(time.Millisecond)
			c.fail(server)
			eventually.True(t, frametest.Patience, "the call has ended", func() bool { return r.open() == 0 })
			equal(t, "retries", r.Stats().Pools[0].Retried, 0)
			equal(t, "grpc-status", client.Message(1).Get("grpc-status"), c.want)
			r.Close()
			equal(t, "the log", r.log.String(), "")
		})
	}
}

// The client knows its deadline best, and makes DEADLINE_EXCEEDED or CANCELLED of the reset.
func TestABackendsCancelReachesAGRPCClient(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h2.pool("p", backend.Address)).dial()
	client.Post(1, "/a/b", "content-type", "application/grpc", "grpc-timeout", "99999999H")
	server := backend.Peer()
	server.Want(http2.FrameHeaders, 1)
	must(t, server.WriteRSTStream(1, http2.ErrCodeCancel))
	client.WantReset(1, http2.ErrCodeCancel)
}
