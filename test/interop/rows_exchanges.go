package interop

import (
	"net/http"
	"slices"
	"strings"
)

const (
	expect    = "Expect: 100-continue"
	keepAlive = "Connection: keep-alive"
	socketKey = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="
	// The accepted key follows from socketKey, and HAProxy checks that it does.
	socketAccept = "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
	// frame is a WebSocket frame. It is no HTTP, and holds what would end a head.
	frame = "\x82\x07\x00\r\n\r\n\xff\n"
)

var (
	proceed     = response("100 Continue")
	earlyHints  = response("103 Early Hints", "Link: </a.css>; rel=preload; as=style")
	expectsFive = request("PUT /", expect, "Content-Length: 5")
	openSocket  = socketRequest("Connection: Upgrade", "Upgrade: websocket")
	socketOpens = response("101 Switching Protocols", "Upgrade: websocket", "Connection: Upgrade", socketAccept)
	// talk uses a tunnel in both directions.
	talk = []step{client(frame), backend(frame), backend(frame), client(frame)}
)

func socketRequest(headers ...string) string {
	return get("/socket", append(headers, socketKey, "Sec-WebSocket-Version: 13")...)
}

// tunnel is an upgrade, some talk, and then the given steps.
func tunnel(request, response string, then ...step) []step {
	return slices.Concat([]step{client(request), backend(response)}, talk, then)
}

var exchangeGroups = []group{
	{name: "Expect", clients: from11, backends: from11, rows: []row{
		{name: "the backend agrees", steps: []step{client(expectsFive), backend(proceed), client("hello"), backend(ok())}},
		{name: "in another case", steps: []step{client(request("PUT /", "expect: 100-Continue", "Content-Length: 5")), backend(proceed), client("hello"), backend(ok())}},
		{name: "with chunks", steps: []step{client(request("PUT /", expect, chunked)), backend(proceed), client(hello), backend(ok())}},
		{name: "the client does not wait", steps: []step{client(expectsFive + "hello"), backend(proceed), backend(ok())}},
		{name: "the backend ignores it", steps: []step{client(expectsFive), client("hello"), backend(ok())}},
		{name: "the backend refuses", steps: []step{client(expectsFive), backend(withBody(response("401 Unauthorized"), "hello"))}},
		{name: "the backend redirects", steps: []step{client(expectsFive), backend(response("307 Temporary Redirect", "Location: /b", "Content-Length: 0", "Connection: close"))}},
		{name: "417", steps: []step{client(expectsFive), backend(withBody(response("417 Expectation Failed"), "hello"))}},
		{name: "with a length of 0", steps: []step{client(request("PUT /", expect, "Content-Length: 0")), backend(proceed + ok())}},
		{name: "on a GET", request: get("/", expect)},
	}},
	{name: "interim responses", clients: anyVersion, backends: from11, rows: []row{
		{name: "103", steps: []step{client(get("/")), backend(earlyHints), backend(ok())}},
		{name: "103 twice, with the response", response: earlyHints + earlyHints + ok()},
		{name: "103 before a HEAD's response", request: request("HEAD /"), response: earlyHints + response("200 OK", "Content-Length: 5")},
		{name: "103 with a length", response: response("103 Early Hints", "Content-Length: 0") + ok()},
		{name: "102 ten times", response: strings.Repeat(response("102 Processing"), 10) + ok()},
		{name: "102 as often as the limit allows", steps: slices.Concat([]step{client(post())}, slices.Repeat([]step{backend(response("102 Processing"))}, 16), []step{backend(ok())})},
		{name: "an unknown one", response: response("199 Wait") + ok()},
		{name: "100 that was not asked for", request: post(), response: proceed + ok()},
		{name: "100 twice", request: post(expect), response: proceed + proceed + ok()},
	}},
	{name: "pipelining", clients: only11, backends: anyVersion, rows: []row{
		{name: "three GETs", steps: []step{client(get("/1") + get("/2") + get("/3")), backend(ok("X-N: 1")), backend(ok("X-N: 2")), backend(ok("X-N: 3"))}},
		{name: "with bodies", steps: []step{client(post() + chunkedPost + hello + get("/")), backend(chunkedOK + hello), backend(ok()), backend(ok())}},
		{name: "HEAD and then GET", steps: []step{client(request("HEAD /") + get("/")), backend(response("200 OK", "Content-Length: 5")), backend(ok())}},
		{name: "a line end after a POST", steps: []step{client(post() + "\r\n" + get("/")), backend(ok()), backend(ok())}},
		{name: "a line end after a lone POST", request: post() + "\r\n"},
		{name: "half of the next head", steps: []step{client(get("/1") + "GET /2 HT"), backend(ok()), client(head("TP/1.1", "Host: "+host)), backend(ok())}},
		{name: "during a response", steps: []step{client(get("/1")), backend(chunkedOK + chunks("hello")), client(get("/2")), moment, backend(lastChunk()), backend(ok())}},
		{name: "the last one closes", steps: []step{client(get("/1") + get("/2", "Connection: close")), backend(ok()), backend(ok())}},
		{name: "before a half-close", steps: []step{atOnce(client(get("/1")+get("/2")), clientHalfCloses), backend(ok()), backend(ok()), clientSeesClose}},
		{name: "twenty of 2 KB", steps: append([]step{client(strings.Repeat(get("/"+filler(2000)), 20))}, slices.Repeat([]step{backend(ok())}, 20)...)},
	}},
	{name: "keep-alive in HTTP 1.0", clients: only10, backends: anyVersion, needsProxy: true, rows: []row{
		{name: "with a length", steps: []step{
			client(get("/", "Connection: Keep-Alive")), backend(ok()), clientKeepsConnection, client(post(keepAlive)), backend(ok()), clientKeepsConnection,
		}},
		{name: "with a 304", steps: []step{client(get("/", keepAlive)), backend(response("304 Not Modified")), clientKeepsConnection}},
		{name: "with no length", steps: []step{client(get("/", keepAlive)), backend(chunkedOK + chunks("hello")), backend(lastChunk())}},
	}},
	{name: "upgrades", clients: only11, backends: only11, rows: []row{
		{name: "WebSocket", steps: tunnel(openSocket, socketOpens, clientSees("Upgrade: websocket", "Connection: Upgrade", socketAccept))},
		{name: "the key's spelling", steps: []step{client(openSocket), backendSees(socketKey, "Upgrade: websocket", "Connection: Upgrade"), backend(socketOpens)}},
		{name: "Firefox's", steps: tunnel(socketRequest("Connection: keep-alive, Upgrade", "Upgrade: websocket"), socketOpens)},
		{name: "Connection in two lines", steps: tunnel(socketRequest(keepAlive, "Connection: upgrade", "Upgrade: websocket"), socketOpens)},
		{name: "in different cases", steps: tunnel(socketRequest("connection: upgrade", "upgrade: WebSocket"), socketOpens)},
		{name: "with no Connection", steps: tunnel(socketRequest("Upgrade: websocket"), socketOpens)},
		{name: "with a length of 0", steps: tunnel(socketRequest("Connection: Upgrade", "Upgrade: websocket", "Content-Length: 0"), socketOpens)},
		{name: "a 101 with a length", steps: tunnel(openSocket, response("101 Web Socket Protocol Handshake", "Upgrade: WebSocket", "Connection: upgrade", socketAccept, "Content-Length: 0"))},
		{name: "a 101 with chunking", steps: tunnel(openSocket, response("101 ", "Upgrade: websocket", "Connection: upgrade", socketAccept, chunked))},
		{name: "a 101 with no Connection", steps: tunnel(openSocket, response("101 Switching Protocols", "Upgrade: websocket", socketAccept))},
		{name: "a 101 with no Upgrade", steps: tunnel(get("/", "Connection: Upgrade", "Upgrade: tcp"), response("101 Switching Protocols"))},
		{name: "a 101 in HTTP 1.0", steps: tunnel(openSocket, head("HTTP/1.0 101 Switching Protocols", "Upgrade: websocket", "Connection: Upgrade", socketAccept))},
		{name: "a 100 before the 101", steps: tunnel(openSocket, proceed+socketOpens)},
		{name: "data with the 101", steps: tunnel(openSocket, socketOpens+frame)},
		{name: "data with the request", steps: tunnel(openSocket+"early", socketOpens)},
		{name: "after another request", steps: append([]step{client(get("/")), backend(ok())}, tunnel(openSocket, socketOpens)...)},
		{name: "1 MiB each way", steps: tunnel(openSocket, socketOpens, client(megabyte), backend(megabyte))},
		{name: "one of two protocols", steps: tunnel(get("/", "Connection: Upgrade", "Upgrade: a/1, b/2"), response("101 Switching Protocols", "Connection: Upgrade", "Upgrade: b/2"))},
		{name: "SPDY", steps: tunnel(
			request("POST /exec", "Content-Length: 0", "Connection: Upgrade", "Upgrade: SPDY/3.1", "X-Stream-Protocol-Version: v4.channel.k8s.io"),
			response("101 Switching Protocols", "Connection: Upgrade", "Upgrade: SPDY/3.1"))},
		{name: "Docker's, with a body", steps: tunnel(
			withBody(request("POST /exec/1/start", "Connection: Upgrade", "Upgrade: tcp"), `{"Tty":false}`),
			response("101 UPGRADED", "Content-Type: application/vnd.docker.raw-stream", "Connection: Upgrade", "Upgrade: tcp"))},
		{name: "the client half-closes", steps: tunnel(openSocket, socketOpens, clientHalfCloses, backendSeesEnd, backend(frame), backendCloses, clientSeesClose)},
		{name: "the backend half-closes", steps: tunnel(openSocket, socketOpens, backendHalfCloses, clientSeesClose, client(frame), clientCloses, backendSeesEnd)},
		{name: "the client closes", steps: tunnel(openSocket, socketOpens, clientCloses, backendSeesEnd)},
		{name: "the client resets", steps: tunnel(openSocket, socketOpens, clientResets, backendSeesEnd)},
		{name: "the backend closes", steps: tunnel(openSocket, socketOpens, backendCloses, clientSeesClose)},
		{name: "the backend resets", steps: tunnel(openSocket, socketOpens, backendResets, clientSeesClose)},
	}},
	{name: "declined upgrades", clients: only11, backends: anyHTTP1, rows: []row{
		{name: "403", request: openSocket, response: withBody(response("403 Forbidden"), "hello")},
		{name: "426", request: get("/"), response: withBody(response("426 Upgrade Required", "Upgrade: websocket", "Connection: Upgrade"), "hello")},
		{name: "200", request: openSocket, response: chunkedOK + hello},
	}},
	// curl --http2 and Java's HttpClient offer h2c, and Apache's HttpClient offers TLS.
	{name: "offers of an upgrade", clients: only11, backends: anyVersion, rows: []row{
		{name: "h2c", request: get("/", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")},
		{name: "h2c with a body", request: post("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk")},
		{name: "h2c with chunks", request: request("POST /", "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk", chunked) + hello},
		{name: "TLS", request: get("/", "Upgrade: TLS/1.2", "Connection: Upgrade")},
		{name: "Connection alone", request: get("/", "Connection: upgrade")},
	}},
	// lbd is no forward proxy, whatever its backends are.
	{name: "CONNECT", clients: only11, backends: only11, rule: always, needsProxy: true, rows: []row{
		{name: "is refused", steps: []step{atOnce(client(head("CONNECT "+host+":443 HTTP/1.1", "Host: "+host+":443", "Connection: close")), clientIsRefused(http.StatusNotImplemented))}},
	}},
}
