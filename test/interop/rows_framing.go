package interop

import "net/http"

// hidden is a request that a reader finds if it splits the one before differently.
var hidden = get("/hidden")

// refused sends a request that has to get 400 and a close, and must not reach the backend whole.
func refused(text string) []step {
	return []step{atOnce(client(text), clientIsRefused(http.StatusBadRequest), nothingFollows)}
}

// refusedCoding is the same for a transfer coding, to which RFC 9112, section 6.1 allows 501 as well.
func refusedCoding(text string) []step {
	return []step{atOnce(client(text), clientIsRefused(http.StatusBadRequest, http.StatusNotImplemented), nothingFollows)}
}

// failed sends a response that the client must not get as a whole one.
func failed(text string) []step {
	return []step{client(post()), atOnce(backend(text), clientSeesFailure)}
}

var framingGroups = []group{
	{name: "ambiguous heads", clients: anyHTTP1, backends: from11, rule: always, needsProxy: true, rows: []row{
		{name: "a length and chunks", steps: refused(withBody(chunkedPost, lastChunk()+hidden))},
		{name: "a length and then chunks", steps: refused(request("POST /", "Content-Length: 3", chunked) + hello)},
		{name: "a length of 0 and chunks", steps: refused(request("POST /", "Content-Length: 0", chunked) + hello)},
		{name: "a length and identity", steps: refusedCoding(post("Transfer-Encoding: identity"))},
		{name: "two lengths", steps: refused(post("Content-Length: 0"))},
		{name: "two lengths in a list", steps: refused(request("POST /", "Content-Length: 5, 0") + "hello")},
		{name: "two lengths with a space between", steps: refused(request("POST /", "Content-Length: 0 5") + "hello")},
		{name: "an empty length", steps: refused(request("POST /", "Content-Length:") + hidden)},
		{name: "a length with a plus", steps: refused(request("POST /", "Content-Length: +5") + "hello")},
		{name: "a negative length", steps: refused(request("POST /", "Content-Length: -1") + hidden)},
		{name: "a length in hex", steps: refused(request("POST /", "Content-Length: 0x5") + "hello")},
		{name: "a length with a fraction", steps: refused(request("POST /", "Content-Length: 5.0") + "hello")},
		{name: "a length beyond 64 bits", steps: refused(request("POST /", "Content-Length: 18446744073709551621") + "hello")},
		{name: "a vertical tab before a length", steps: refused(request("POST /", "Content-Length:\v5") + "hello")},
		{name: "chunked twice", steps: refusedCoding(request("POST /", chunked, chunked) + hello)},
		{name: "chunked and then another coding", steps: refusedCoding(request("POST /", "Transfer-Encoding: chunked, gzip") + hello)},
		{name: "chunked and then identity", steps: refusedCoding(request("POST /", chunked, "Transfer-Encoding: identity") + hello)},
		{name: "an unknown coding", steps: refusedCoding(request("POST /", "Transfer-Encoding: xchunked") + hello)},
		{name: "a quoted coding", steps: refusedCoding(request("POST /", `Transfer-Encoding: "chunked"`) + hello)},
		{name: "an empty coding", steps: refusedCoding(request("POST /", "Transfer-Encoding:") + hello)},
		{name: "a vertical tab before a coding", steps: refusedCoding(request("POST /", "Transfer-Encoding:\vchunked") + hello)},
		{name: "a Kelvin sign in a coding", steps: refusedCoding(request("POST /", "Transfer-Encoding: chun\u212aed") + hello)},
		{name: "a space before a colon", steps: refused(get("/", "Accept : */*"))},
		{name: "a space before the length's colon", steps: refused(request("POST /", "Content-Length : 5") + "hello")},
		{name: "a tab before the coding's colon", steps: refused(request("POST /", "Transfer-Encoding\t: chunked") + hello)},
		{name: "a folded value", steps: refused(get("/", "X-Long: a", " b"))},
		{name: "a folded coding", steps: refused(request("POST /", "Transfer-Encoding:", "\tchunked") + hello)},
		{name: "a line of spaces", steps: refused(get("/", "X-A: b", " ", "X-C: d"))},
		{name: "a space before the first header", steps: refused(head("POST / HTTP/1.1", " Content-Length: 5", "Host: "+host) + "hello")},
		{name: "a bare CR in a value", steps: refused(request("POST /", "X-A: b\rContent-Length: 5") + "hello")},
		{name: "a bare CR before a line end", steps: refused(get("/", "X-A: b\r"))},
		{name: "a bare CR in the target", steps: refused(get("/a\rb"))},
		{name: "a NUL in a value", steps: refused(get("/", "X-A: b\x00c"))},
		{name: "a NUL in a name", steps: refused(request("POST /", "Content-Length\x00: 5") + "hello")},
		{name: "a NUL in the target", steps: refused(get("/a\x00b"))},
		{name: "two hosts", steps: refused(get("/", "Host: other.test"))},
	}},
	{name: "ambiguous in HTTP 1.0", clients: only10, backends: from11, rule: always, needsProxy: true, rows: []row{
		{name: "chunks", steps: refused(request("POST /", chunked, keepAlive) + hello + hidden)},
	}},
	{name: "ambiguous chunks", clients: only11, backends: from11, rule: always, needsProxy: true, rows: []row{
		{name: "a size that is no number", steps: refused(chunkedPost + "five\r\nhello\r\n" + lastChunk())},
		{name: "no size", steps: refused(chunkedPost + "\r\n" + hello)},
		{name: "only an extension", steps: refused(chunkedPost + ";a\r\n\r\n" + hidden)},
		{name: "a size with 0x", steps: refused(chunkedPost + "0x5\r\nhello\r\n" + lastChunk())},
		{name: "a size with a plus", steps: refused(chunkedPost + "+5\r\nhello\r\n" + lastChunk())},
		{name: "a negative size", steps: refused(chunkedPost + "-5\r\nhello\r\n" + lastChunk())},
		{name: "a size with an underscore", steps: refused(chunkedPost + "0_5\r\nhello\r\n" + lastChunk())},
		{name: "a space before the size", steps: refused(chunkedPost + " 5\r\nhello\r\n" + lastChunk())},
		{name: "a space inside the size", steps: refused(chunkedPost + "0 5\r\n\r\n" + hidden)},
		{name: "a size beyond 64 bits", steps: refused(chunkedPost + "10000000000000005\r\nhello\r\n" + lastChunk())},
		{name: "a bare LF after the size", steps: refused(chunkedPost + "5\nhello\r\n" + lastChunk())},
		{name: "a bare LF in an extension", steps: refused(chunkedPost + "5;a\nxxxxx\r\nhello\r\n" + lastChunk())},
		{name: "a bare LF in a quoted extension", steps: refused(chunkedPost + "5;a=\"\nxxxx\"\r\nhello\r\n" + lastChunk())},
		{name: "a bare CR in an extension", steps: refused(chunkedPost + "5;a\rb\r\nhello\r\n" + lastChunk())},
		{name: "a bare LF after the data", steps: refused(chunkedPost + "5\r\nhello\n" + lastChunk())},
		{name: "more data than the size", steps: refused(chunkedPost + "3\r\nhello\r\n" + lastChunk())},
		{name: "other bytes for the line end", steps: refused(chunkedPost + "5\r\nhelloXX" + lastChunk())},
		{name: "a request in place of the last line", steps: refused(chunkedPost + chunks("hello") + "0\r\n" + hidden)},
		{name: "a folded trailer", steps: refused(chunkedPost + chunks("hello") + lastChunk("X-A: b", " c"))},
		{name: "a space before a trailer's colon", steps: refused(chunkedPost + chunks("hello") + lastChunk("X-A : b"))},
		{name: "after the backend has the start", steps: append([]step{client(chunkedPost + chunks("hello"))}, refused("five\r\n"+lastChunk())...)},
		{name: "after a sound request", steps: append([]step{client(get("/")), backend(ok())}, refused(chunkedPost+"five\r\n"+lastChunk())...)},
	}},
	// RFC 9112 lets a recipient either mend these or refuse them.
	{name: "doubtful requests", clients: only11, backends: from11, rule: mayRefuse, rows: []row{
		{name: "bare LFs", request: "GET / HTTP/1.1\nHost: " + host + "\n\n"},
		{name: "one bare LF", request: request("POST /", "X-A: b\nContent-Length: 5") + "hello"},
		{name: "a bare LF after the last chunk", request: chunkedPost + chunks("hello") + "0\r\n\n"},
		{name: "the same length twice", request: post("Content-Length: 5")},
		{name: "the same length in a list", request: request("POST /", "Content-Length: 5, 5") + "hello"},
		{name: "identity and chunked", request: request("POST /", "Transfer-Encoding: identity, chunked") + hello},
		{name: "an empty member before chunked", request: request("POST /", "Transfer-Encoding: , chunked") + hello},
		{name: "a line with no colon", request: get("/", "Oops")},
		{name: "an empty name", request: get("/", ": a")},
		{name: "a space in a name", request: get("/", "X A: b")},
		{name: "a length among the trailers", request: chunkedPost + chunks("hello") + lastChunk("Content-Length: 0")},
	}},
	{name: "doubtful responses", clients: anyVersion, backends: only11, rule: mayRefuse, rows: []row{
		{name: "a length and chunks", response: response("200 OK", "Content-Length: 3", chunked) + hello},
		{name: "a length and identity", response: ok("Transfer-Encoding: identity")},
		{name: "chunked twice", response: response("200 OK", chunked, chunked) + hello},
		{name: "chunks in HTTP 1.0", response: head("HTTP/1.0 200 OK", chunked) + hello},
		{name: "bare LFs in chunks", response: chunkedOK + "5\nhello\n0\n\n"},
		{name: "a space before the length's colon", response: response("200 OK", "Content-Length : 5", "Connection: close") + "hello"},
		{name: "a space before the first header", response: ok(" X-A: b")},
		{name: "a bare CR in a value", response: ok("X-A: b\rSet-Cookie: c=d")},
		{name: "a NUL in a value", response: ok("X-A: b\x00")},
	}},
	{name: "ambiguous responses", clients: anyVersion, backends: only11, rule: always, needsProxy: true, rows: []row{
		{name: "two lengths", steps: failed(ok("Content-Length: 3"))},
		{name: "a negative length", steps: failed(response("200 OK", "Content-Length: -1") + "hello")},
		{name: "a length that is no number", steps: failed(response("200 OK", "Content-Length: five") + "hello")},
		{name: "a size that is no number", steps: failed(chunkedOK + "five\r\nhello\r\n" + lastChunk())},
		{name: "more data than the size", steps: failed(chunkedOK + "3\r\nhello\r\n" + lastChunk())},
		{name: "no HTTP", steps: failed("SSH-2.0-OpenSSH_9.2\r\n\r\n")},
		{name: "a status of two digits", steps: failed(statusLineOf("HTTP/1.1 20 OK"))},
	}},
}
