package l7_test

import (
	"bufio"
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/net/http2"
	rpc "google.golang.org/grpc/interop/grpc_testing"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/internal/sockopt"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

func TestBackendsThatAreSilentForLong(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"slow calls to grpc-java succeed":       slowCallsToGRPCJavaSucceed,
		"a dead one is found with no PING left": deadBackendIsFoundWithNoPingLeft,
	})
}

// serveGRPCJava runs testdata/SlowServer.java on Debian's libraries.
func serveGRPCJava(t *testing.T, calls int) netip.AddrPort {
	var jars []string
	for name := range strings.FieldsSeq(`grpc-api grpc-context grpc-core grpc-netty grpc-stub guava perfmark-api
		netty-buffer netty-codec netty-codec-http netty-codec-http2 netty-common netty-handler netty-resolver netty-transport jctools-core`) {
		jar := "/usr/share/java/" + name + ".jar"
		if _, err := os.Stat(jar); err != nil {
			labtest.Skip(t, "this test needs grpc-java; run `make grpc-java`: "+err.Error())
		}
		jars = append(jars, jar)
	}
	var complaints logBuffer
	java := exec.CommandContext(t.Context(), "java", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", strings.Join(jars, ":"),
		"testdata/SlowServer.java", strconv.Itoa(calls))
	java.Stderr = &complaints
	_, err := java.StdinPipe()
	must(t, err)
	output, err := java.StdoutPipe()
	must(t, err)
	must(t, java.Start())
	t.Cleanup(func() { _ = java.Wait() })
	line, _ := bufio.NewReader(output).ReadString('\n')
	address, err := netip.ParseAddrPort(strings.TrimSpace(line))
	if err != nil {
		t.Fatalf("the server printed %q and %s", line, &complaints)
	}
	return address
}

func slowCallsToGRPCJavaSucceed(t *testing.T) {
	// The calls are so far apart that each meets the silence after which a PING is due.
	const calls, apart = 5, 3 * time.Second
	client := start(t, h2, h2.pool("p", serveGRPCJava(t, calls))).grpcClient()
	ctx, cancel := context.WithTimeout(t.Context(), calls*apart+frametest.Patience)
	defer cancel()
	var all sync.WaitGroup
	for i := range calls {
		all.Go(func() {
			time.Sleep(time.Duration(i) * apart)
			if _, err := client.EmptyCall(ctx, &rpc.Empty{}); err != nil {
				t.Errorf("call %d: %v", i, err)
				cancel()
			}
		})
	}
	all.Wait()
}

func deadBackendIsFoundWithNoPingLeft(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h2.pool("p", backend.Address)).caller()
	client.Patience = time.Minute
	first := client.send("/")
	server := backend.Peer()
	server.Message(first)
	server.Head(first, false, ":status", "200")
	client.Want(http2.FrameHeaders, first)
	for range 2 {
		server.Message(client.send("/"))
		server.Pong(server.Want(http2.FramePing, 0))
		server.Sync()
	}

	// From here on its kernel answers nothing, as if the host had lost power.
	raw, err := server.Conn.(*net.TCPConn).SyscallConn()
	must(t, err)
	must(t, raw.Control(func(fd uintptr) { err = sockopt.AttachFilter(int(fd), []bpf.Instruction{bpf.RetConstant{Val: 0}}) }))
	must(t, err)
	for f := client.Next(); f.Stream != first; f = client.Next() {
		if f.Type == http2.FrameHeaders {
			equal(t, "the status of a request that waited", f.Get(":status"), "502")
		}
	}
}
