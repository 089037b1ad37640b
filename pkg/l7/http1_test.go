package l7_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

const (
	plainGET  = "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
	plainPOST = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n"
	noContent = "HTTP/1.1 204 No Content\r\n\r\n"
)

func say(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	must(t, err)
}

func readN(t *testing.T, conn net.Conn, n int) string {
	return readAll(t, io.LimitReader(conn, int64(n)))
}

// afterOneExchange returns both ends of a proxy whose connections have carried a request with this response.
func afterOneExchange(t *testing.T, response string) (r *rig, client, server net.Conn, backend *frametest.Listener) {
	backend = frametest.Listen(t)
	r = start(t, h1, h1.pool("p", backend.Address), oneWorker)
	client = r.dialRaw(plainGET)
	server = backend.Conn()
	readHead(t, server)
	say(t, server, response)
	readHead(t, client)
	return r, client, server, backend
}

func TestARequestThatMeetsTheCloseOfAReusedConnection(t *testing.T) {
	t.Run("is sent once more if it is idempotent", func(t *testing.T) {
		_, client, server, backend := afterOneExchange(t, noContent)
		say(t, client, "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbody")
		for range 2 {
			readHead(t, server)
			equal(t, "body", readN(t, server, 4), "body")
			if server.Close(); backend != nil {
				server, backend = backend.Conn(), nil
			}
		}
		equal(t, "status", readHead(t, client)[9:12], "502")
	})
	t.Run("closes a reused client's connection otherwise", func(t *testing.T) {
		r, client, server, _ := afterOneExchange(t, noContent)
		say(t, client, plainPOST)
		readHead(t, server)
		server.Close()
		equal(t, "response", readAll(t, client), "")
		equal(t, "code", r.Stats().Requests[0].Responses[1].Code, 502)
	})
	t.Run("gets 502 on a client's new connection", func(t *testing.T) {
		r, _, server, _ := afterOneExchange(t, noContent)
		client := r.dialRaw(plainPOST)
		readHead(t, server)
		server.Close()
		equal(t, "status", readHead(t, client)[9:12], "502")
	})
}

func TestWhatABackendSendsUnaskedReachesNobody(t *testing.T) {
	_, client, server, backend := afterOneExchange(t, noContent)
	say(t, server, "HTTP/1.1 408 Request Timeout\r\n\r\n")
	equal(t, "what comes before the close", readAll(t, server), "")
	say(t, client, plainGET)
	server = backend.Conn()
	readHead(t, server)
	say(t, server, noContent)
	equal(t, "response", readHead(t, client), noContent)
}

func TestARequestThatMeetsTheRestOfTheLastResponseIsSentAgain(t *testing.T) {
	_, client, server, backend := afterOneExchange(t, noContent)
	say(t, client, plainGET)
	readHead(t, server)
	say(t, server, "a stray body")
	server = backend.Conn()
	readHead(t, server)
	say(t, server, noContent)
	equal(t, "response", readHead(t, client), noContent)
}

func TestATLSPortTakesHTTP10AndExplainsItselfInCleartext(t *testing.T) {
	r := start(t, h1TLS, namedPool(t, "p", 1))
	_, config := h1TLS.tlsConfigs()
	config.ServerName, config.NextProtos = "example.com", []string{"http/1.0"} // as curl --http1.0 offers
	secure := tls.Client(r.dialRaw(""), config)
	say(t, secure, "GET / HTTP/1.0\r\n\r\n")
	equal(t, "status", readHead(t, secure)[9:12], "200")

	response, err := http.ReadResponse(bufio.NewReader(r.dialRaw(plainGET)), nil)
	must(t, err)
	defer response.Body.Close()
	equal(t, "body", readAll(t, response.Body), "lbd: this port needs TLS\n")
}

func TestABackendsKeepAliveTimeoutIsHonoured(t *testing.T) {
	_, _, server, _ := afterOneExchange(t, "HTTP/1.1 204 No Content\r\nKeep-Alive: timeout=1\r\n\r\n")
	equal(t, "what comes before the close", readAll(t, server), "")
}

func TestAHalfClosedClientGetsItsResponses(t *testing.T) {
	for name, pause := range map[string]time.Duration{"at once": 0, "after it has been probed": 1200 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := start(t, h1, h1.pool("p", h1.serve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/stream" {
					_ = http.NewResponseController(w).Flush()
				}
				time.Sleep(pause)
				_, _ = io.WriteString(w, r.URL.Path)
			}))).dialRaw("GET /late HTTP/1.1\r\nHost: a\r\n\r\n\r\nGET /stream HTTP/1.1\r\nHost: a\r\n\r\n")
			must(t, client.(*net.TCPConn).CloseWrite())
			responses := bufio.NewReader(client)
			for _, want := range []string{"/late", "/stream"} {
				response, err := http.ReadResponse(responses, nil)
				must(t, err)
				equal(t, "body", readAll(t, response.Body), want)
				must(t, response.Body.Close())
			}
			equal(t, "what follows", readAll(t, responses), "")
		})
	}
}

func TestAClientThatLeavesAQuietStreamEndsIt(t *testing.T) {
	r, client, server, _ := afterOneExchange(t, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
	client.Close()
	equal(t, "what comes before the close", readAll(t, server), "")
	equal(t, "open requests", r.open(), 0)
}

func TestAnAmbiguousRequestIsRefusedCountedAndLogged(t *testing.T) {
	const chunked = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n"
	backend := frametest.Listen(t)
	r := start(t, h1, h1.pool("p", backend.Address), func(r *rig) { r.service.AccessLog = true })
	expectRefusal := func(client net.Conn, cause string) {
		t.Helper()
		response := readAll(t, client)
		equal(t, response, strings.HasPrefix(response, "HTTP/1.1 400 ") && strings.HasSuffix(response, cause+"\n"), true)
		eventually.True(t, frametest.Patience, "the log says why", func() bool { return strings.Contains(r.log.String(), cause) })
	}
	expectRefusal(r.dialRaw(chunked+"Content-Length: 5\r\n\r\n0\r\n\r\n"+plainGET), "both Content-Length and Transfer-Encoding")
	expectRefusal(r.dialRaw(chunked+"\r\n1\nx\r\n0\r\n\r\n"), "a chunk is not framed as it must be")

	// The backend has heard of neither. It cannot be spared the start of a body that goes wrong later.
	client := r.dialRaw(chunked + "Late: fault\r\n\r\n")
	server := backend.Conn()
	equal(t, "the first request", strings.Contains(readHead(t, server), "Late: fault"), true)
	say(t, client, "0\r\nA : 1\r\n\r\n")
	expectRefusal(client, "is no valid name of a header")
	equal(t, "its body", readAll(t, server), "")

	var counted uint64
	for _, leg := range r.Stats().Requests {
		for _, responses := range leg.Responses {
			equal(t, "code", responses.Code, 400)
			counted += responses.Count
		}
	}
	equal(t, "refusals counted", counted, 3)
}

func TestARequestFromHTTP2GetsALengthIfThatIsKnown(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h2, h1.pool("p", backend.Address)).dial()
	client.Head(1, true, frametest.Request("POST", "/")...)
	server := backend.Conn()
	equal(t, "an empty POST has one", strings.Contains(readHead(t, server), "Content-Length: 0\r\n"), true)
	say(t, server, noContent)
	client.WantStatus(1, "204")

	var frames frametest.Tape
	recorder := frametest.New(t, &frames)
	recorder.Post(3, "/")
	recorder.Body(3, false, []byte("four"))
	recorder.Body(3, true, nil)
	say(t, client.Conn, frames.Out.String())
	equal(t, "so has a body that came with its head", strings.Contains(readHead(t, server), "Content-Length: 4\r\n"), true)
	equal(t, "body", readN(t, server, 4), "four")
}

// Docker's API starts an exec in this way.
func TestAnUpgradeMayHaveABody(t *testing.T) {
	backend := frametest.Listen(t)
	client := start(t, h1, h1.pool("p", backend.Address)).dialRaw("POST /start HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n" + upgradeHeaders + "{}stdin")
	server := backend.Conn()
	equal(t, "it asks to upgrade", strings.Contains(readHead(t, server), "Upgrade: SPDY/3.1"), true)
	equal(t, "body", readN(t, server, 2), "{}")
	must(t, server.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	if _, err := server.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("the backend got more before it agreed, and %v", err)
	}
	must(t, server.SetReadDeadline(time.Now().Add(frametest.Patience)))
	say(t, server, "HTTP/1.1 101 UPGRADED\r\n"+upgradeHeaders)
	equal(t, "response", readHead(t, client), "HTTP/1.1 101 UPGRADED\r\n"+upgradeHeaders)
	equal(t, "upload", readN(t, server, 5), "stdin")
}

// NTLM's challenge comes before the body has been read, and must be answered on the same connection.
func TestASmallUnwantedUploadKeepsItsConnection(t *testing.T) {
	r := start(t, h1, namedPool(t, "p", 1), withRoute(l7.Route{Path: "/nowhere", Pool: "empty"}), withPool(h1.pool("empty")))
	client := r.dialRaw("POST /nowhere HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n")
	equal(t, "status", readHead(t, client)[9:12], "503")
	readN(t, client, len("lbd: no backend is ready\n"))
	say(t, client, "body"+plainGET)
	equal(t, "the next status", readHead(t, client)[9:12], "200")
}

func TestAClientThatPipelinesAndNeverReadsIsNotRead(t *testing.T) {
	r := start(t, h1, h1.pool("p"))
	client, source := r.dialRaw(""), new(endless)
	go func() {
		for err := error(nil); err == nil; _, err = io.WriteString(client, strings.Repeat(plainGET, 100)) {
			source.Add(1)
		}
	}()
	// The sender also stalls while the proxy is merely behind.
	eventually.True(t, frametest.Patience, "responses wait in the proxy", func() bool { return r.held() >= 32<<10 })
	source.stalls(t)
	between(t, "bytes held", r.held(), 0, 1<<20)
}

func TestIdleConnectionsAndTunnelsHoldNoBuffer(t *testing.T) {
	r, client, _, backend := afterOneExchange(t, noContent)
	equal(t, "bytes held when idle", r.held(), 0)

	say(t, client, "GET / HTTP/1.1\r\nHost: a\r\n"+upgradeHeaders)
	server, text := backend.Conn(), pattern(100_000)
	readHead(t, server)
	say(t, server, "HTTP/1.1 101 Switching Protocols\r\n"+upgradeHeaders+text)
	readHead(t, client)
	say(t, client, readN(t, client, len(text)))
	equal(t, "the echo is whole", readN(t, server, len(text)) == text, true)
	equal(t, "bytes held by a tunnel", r.held(), 0)
}
