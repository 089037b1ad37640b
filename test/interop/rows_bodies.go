package interop

import "slices"

var (
	chunkedPost = request("POST /", chunked)
	chunkedOK   = response("200 OK", chunked)
	hello       = chunks("hello") + lastChunk()
	megabyte    = filler(1 << 20)
	smallChunks = chunks(slices.Repeat([]string{"a", "bc"}, 500)...) + lastChunk()
)

var bodyGroups = []group{
	{name: "bodies", clients: anyVersion, backends: anyVersion, rows: []row{
		{name: "an upload of 1 MiB", request: withBody(request("PUT /"), megabyte)},
		{name: "a download of 1 MiB", response: withBody(response("200 OK"), megabyte)},
		{name: "an upload that looks like a request", request: withBody(request("POST /"), lastChunk()+head("GET /inner HTTP/1.1", "Host: a"))},
		{name: "a download that looks like a response", response: withBody(response("200 OK"), lastChunk()+ok())},
		{name: "an upload in parts", steps: []step{client(request("PUT /", "Content-Length: 10") + "hello"), client("world"), backend(ok())}},
		{name: "an upload after its head", steps: []step{client(request("PUT /", "Content-Length: 5")), client("hello"), backend(ok())}},
		{name: "a download in parts", steps: []step{client(get("/")), backend(response("200 OK", "Content-Length: 10") + "hello"), backend("world")}},
		{name: "a download of unknown length", response: chunkedOK + chunks("hello", "world") + lastChunk()},
		{name: "1 MiB of unknown length", response: chunkedOK + chunks(megabyte[:70000], megabyte[70000:]) + lastChunk()},
		{name: "a thousand small chunks", response: chunkedOK + smallChunks},
		{name: "events", steps: []step{
			client(get("/")), backend(response("200 OK", "Content-Type: text/event-stream", chunked)),
			backend(chunks("data: 1\n\n")), backend(chunks("data: 2\n\n")), backend(lastChunk()),
		}},
		{name: "half a chunk", steps: []step{client(get("/")), backend(chunkedOK + "a\r\nhello"), backend("world\r\n" + lastChunk())}},
	}},
	{name: "uploads of unknown length", clients: from11, backends: anyVersion, rows: []row{
		{name: "POST", request: chunkedPost + chunks("hello", "world") + lastChunk()},
		{name: "empty", request: chunkedPost + lastChunk()},
		{name: "GET", request: get("/", chunked) + hello},
		{name: "an empty GET", request: get("/", chunked) + lastChunk()},
		{name: "DELETE", request: request("DELETE /", chunked) + hello},
		{name: "1 MiB", request: chunkedPost + chunks(megabyte[:70000], megabyte[70000:]) + lastChunk()},
		{name: "a thousand small chunks", request: chunkedPost + smallChunks},
		{name: "in parts", steps: []step{client(chunkedPost + chunks("hello")), client("a\r\nhello"), client("world\r\n"), client(lastChunk()), backend(ok())}},
		{name: "both ways at once", steps: []step{
			client(chunkedPost + chunks("ping")), backend(chunkedOK + chunks("pong")), client(chunks("ping")), backend(chunks("pong")),
			client(lastChunk()), backend(lastChunk()),
		}},
	}},
	{name: "chunks in requests", clients: only11, backends: from11, rows: []row{
		{name: "upper case", request: request("POST /", "TRANSFER-ENCODING: Chunked") + "A\r\nhelloworld\r\n" + lastChunk()},
		{name: "a padded coding", request: request("POST /", "Transfer-Encoding:\tchunked ") + hello},
		{name: "leading zeros", request: chunkedPost + "00000005\r\nhello\r\n000\r\n\r\n"},
		{name: "20 digits", request: chunkedPost + "00000000000000000005\r\nhello\r\n" + lastChunk()},
		{name: "S3's signatures", request: chunkedPost + "5;chunk-signature=ad80c730\r\nhello\r\n0;chunk-signature=b6c6ea8a\r\n\r\n"},
		{name: "several extensions", request: chunkedPost + "5;a;b=\"c; \\\"d\"\r\nhello\r\n" + lastChunk()},
		{name: "spaces around an extension", request: chunkedPost + "5 ; a = b\r\nhello\r\n" + lastChunk()},
		{name: "spaces after the size", request: chunkedPost + "5  \r\nhello\r\n" + lastChunk()},
		{name: "gzip and chunked", request: request("POST /", "Transfer-Encoding: gzip, chunked") + hello},
		{name: "in single bytes", steps: []step{client(chunkedPost), byteByByte(client, "2;a=b\r\nhi\r\n"+lastChunk()), backend(ok())}},
	}},
	{name: "chunks in responses", clients: anyVersion, backends: only11, rows: []row{
		{name: "upper case", response: response("200 OK", "transfer-encoding: CHUNKED") + "A\r\nhelloworld\r\n" + lastChunk()},
		{name: "leading zeros", response: chunkedOK + "00000005\r\nhello\r\n00000000\r\n\r\n"},
		{name: "extensions", response: chunkedOK + "5;a;b=\"c; d\"\r\nhello\r\n0;last\r\n\r\n"},
		{name: "spaces after the size", response: chunkedOK + "5   \r\nhello\r\n" + lastChunk()},
		{name: "gzip and chunked", response: response("200 OK", "Transfer-Encoding: gzip, chunked") + hello},
		{name: "identity with a close", steps: []step{client(get("/")), backend(response("200 OK", "Transfer-Encoding: identity") + "hello"), backendCloses}},
	}},
	{name: "trailers", clients: from11, backends: from11, rows: []row{
		{name: "in a request", request: request("PUT /", chunked, "Trailer: X-Checksum") + chunks("hello") + lastChunk("X-Checksum: 1")},
		{name: "in a request that announces none", request: chunkedPost + chunks("hello") + lastChunk("x-amz-checksum-crc32: NhCmhg==")},
		{name: "in an empty request", request: request("PUT /", chunked, "Trailer: X-Checksum") + lastChunk("X-Checksum: 0")},
		{name: "in a response that announces none", response: chunkedOK + chunks("hello") + lastChunk("X-Status: 0", "X-Note: a", "X-Note: b")},
		{name: "announced and never sent", response: response("200 OK", chunked, "Trailer: X-Status") + hello},
		{name: "gRPC's", steps: []step{
			client(post("TE: trailers", "Content-Type: application/grpc")),
			backend(response("200 OK", chunked, "Content-Type: application/grpc") + chunks("hello")), backend(lastChunk("grpc-status: 0", "grpc-message:")),
		}},
		{name: "TE arrives", steps: []step{client(get("/", "TE: trailers")), backendGetsTE, backend(chunkedOK + hello)}},
	}},
	// In these rows the chunks stand for DATA frames, beside which HTTP/2 allows a length.
	{name: "trailers after a length from a client", clients: only2, backends: from11, rows: []row{
		{name: "announced", request: request("PUT /", "Content-Length: 5", chunked, "Trailer: X-Checksum") + chunks("hello") + lastChunk("X-Checksum: 1")},
	}},
	{name: "trailers after a length from a backend", clients: anyVersion, backends: only2, rows: []row{
		{name: "announced", response: response("200 OK", "Content-Length: 5", chunked, "Trailer: X-Status") + chunks("hello") + lastChunk("X-Status: 0")},
		{name: "asked for", request: get("/", "TE: trailers"), response: response("200 OK", "Content-Length: 5", chunked) + chunks("hello") + lastChunk("X-Status: 0")},
	}},
	{name: "trailers for any client", clients: anyVersion, backends: from11, rows: []row{
		{name: "announced", response: response("200 OK", chunked, "Trailer: Server-Timing") + chunks("hello") + lastChunk("Server-Timing: db;dur=5")},
		{name: "with no body", response: response("200 OK", chunked, "Trailer: X-Status") + lastChunk("X-Status: 0")},
	}},
}
