package l7_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// A listener for the PROXY protocol wraps its connections, and so does netutil.LimitListener.
func TestAWrappedClientThatLeavesEndsItsRequest(t *testing.T) {
	t.Parallel()
	front, backend := frametest.Listen(t), frametest.Listen(t)
	r := start(t, h1, h1.pool("p", backend.Address))
	client, err := net.Dial("tcp", front.Address.String())
	must(t, err)
	r.Start("web", struct{ net.Conn }{front.Conn()}, func() {})
	say(t, client, plainGET)
	server := backend.Conn()
	readHead(t, server)
	client.Close()
	equal(t, "what comes before the close", readAll(t, server), "")
}

func TestAHalfClosedClientGetsAResponseThatPauses(t *testing.T) {
	t.Parallel()
	_, client, server, _ := afterOneExchange(t, "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nab")
	must(t, client.(*net.TCPConn).CloseWrite())
	time.Sleep(1500 * time.Millisecond)
	say(t, server, "cd")
	equal(t, "body", readAll(t, client), "abcd")
}

func TestLateInputDoesNotCutTheLastResponse(t *testing.T) {
	t.Parallel()
	body := pattern(1 << 20)
	for _, front := range []wire{h1, h1TLS} {
		client := start(t, front, h1.pool("p", h1.serve(t, named(body)))).dialRaw("")
		if _, config := front.tlsConfigs(); config != nil {
			config.ServerName = "example.com"
			client = tls.Client(client, config)
		}
		say(t, client, "GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(client), nil)
		must(t, err)
		time.Sleep(300 * time.Millisecond)
		say(t, client, "\r\n")
		equal(t, "the body is whole", readAll(t, response.Body) == body, true)
		must(t, response.Body.Close())
	}
}

func TestATunnelPassesAResetAfterItsData(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h1, h1.pool("p", backend.Address)).dialRaw("GET / HTTP/1.1\r\nHost: a\r\n" + upgradeHeaders)
	server := backend.Conn()
	readHead(t, server)
	say(t, server, "HTTP/1.1 101 Switching Protocols\r\n"+upgradeHeaders+"last words")
	must(t, server.(*net.TCPConn).SetLinger(0))
	server.Close()
	readHead(t, client)
	if got, err := io.ReadAll(client); string(got) != "last words" || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the client got %q and %v", got, err)
	}
}

func TestAStopWaitsForAFirstHeadToEnd(t *testing.T) {
	t.Parallel()
	r := start(t, h1, namedPool(t, "p", 1))
	r.Dismiss()
	client := r.dialRaw("GET / HTTP/1.1\r\n")
	eventually.True(t, frametest.Patience, "it is in", func() bool { return r.held() > 0 })
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if r.AwaitRequests(ctx) == nil {
		r.CloseUnused()
	}
	say(t, client, "Host: a\r\n\r\n")
	equal(t, "status", readHead(t, client)[9:12], "200")
}

func TestASignInThatIsSentAgainKeepsItsNewConnection(t *testing.T) {
	const signIn = "GET / HTTP/1.1\r\nHost: a\r\nAuthorization: NTLM x\r\n\r\n"
	backend := frametest.Listen(t)
	client := start(t, h1, h1.pool("p", backend.Address)).dialRaw(signIn)
	server := backend.Conn()
	answer := func(response string) {
		readHead(t, server)
		say(t, server, response)
		equal(t, "response", readHead(t, client), response)
		say(t, client, signIn)
	}
	answer(noContent)
	readHead(t, server)
	server.Close()
	server = backend.Conn()
	answer("HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: NTLM challenge\r\nContent-Length: 0\r\n\r\n")
	answer(noContent)
}
