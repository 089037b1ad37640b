package interop

import (
	"strconv"
	"time"
)

var (
	halfOfTen = response("200 OK", "Content-Length: 10") + "hello"
	upload    = request("PUT /", "Content-Length: "+strconv.Itoa(5+len(megabyte))) + "hello"
	tooLarge  = withBody(response("413 Content Too Large", "Connection: close"), "hello")
	// warmUp leaves the proxy an idle connection to the backend.
	warmUp = func(d *dialogue) error { return d.play(client(get("/first")), backend(ok()), moment) }
)

var closingGroups = []group{
	{name: "the client closes", clients: anyHTTP1, backends: anyVersion, rows: []row{
		{name: "by saying so", request: get("/", "Connection: close")},
		{name: "by saying so in a list", request: post("Connection: keep-alive, Close")},
		{name: "after a response of unknown length", request: get("/", "Connection: close"), response: chunkedOK + hello},
		{name: "its half with a GET", steps: []step{atOnce(client(get("/")), clientHalfCloses), moment, backend(ok()), clientSeesClose}},
		{name: "its half with a POST", steps: []step{atOnce(client(post()), clientHalfCloses), moment, backend(ok()), clientSeesClose}},
		{name: "its half while it waits", steps: []step{client(get("/")), clientHalfCloses, moment, backend(ok()), clientSeesClose}},
		{name: "its half before a download", steps: []step{atOnce(client(get("/")), clientHalfCloses), moment, backend(withBody(response("200 OK"), megabyte)), clientSeesClose}},
		{name: "its half before a stream", steps: []step{
			atOnce(client(get("/")), clientHalfCloses), moment, backend(chunkedOK + chunks("hello")), moment, backend(hello), clientSeesClose,
		}},
	}},
	{name: "the client leaves", clients: anyVersion, backends: anyVersion, rows: []row{
		{name: "an upload", steps: []step{client(upload), clientCloses, backendSeesEnd}},
		{name: "an upload, with a reset", steps: []step{client(upload), clientResets, backendSeesEnd}},
		{name: "a long poll, with a reset", steps: []step{client(get("/")), clientResets, backendSeesEnd}},
		{name: "a silent stream", steps: []step{client(get("/")), backend(chunkedOK + chunks("hello")), clientCloses, backendSeesEnd}},
		{name: "a silent stream, with a reset", steps: []step{client(get("/")), backend(chunkedOK + chunks("hello")), clientResets, backendSeesEnd}},
	}},
	{name: "the client cuts chunks", clients: from11, backends: from11, rule: always, rows: []row{
		{name: "between two", steps: []step{client(chunkedPost + chunks("hello")), clientCloses, backendSeesEnd}},
		{name: "inside one", steps: []step{client(chunkedPost + "a\r\nhello"), clientResets, backendSeesEnd}},
		{name: "before the last line", steps: []step{client(chunkedPost + chunks("hello") + "0\r\n"), clientCloses, backendSeesEnd}},
	}},
	{name: "the backend closes", clients: anyVersion, backends: only11, rows: []row{
		{name: "by saying so", response: ok("Connection: close")},
		{name: "by saying so with chunks", response: response("200 OK", chunked, "Connection: close") + hello},
		{name: "without a word", steps: []step{client(get("/")), atOnce(backend(ok()), backendCloses)}},
		{name: "with a reset when idle", steps: []step{client(get("/")), backend(ok()), backendResets}},
		{name: "to end the body", steps: []step{client(get("/")), backend(response("200 OK", "Connection: close") + "hello"), backend("world"), backendCloses}},
		{name: "to end the body, without a word", steps: []step{client(get("/")), atOnce(backend(response("200 OK")+"hello"), backendCloses)}},
		{name: "to end the body, after saying keep-alive", steps: []step{client(get("/")), atOnce(backend(response("200 OK", keepAlive)+"hello"), backendCloses)}},
		{name: "to end an empty body", steps: []step{client(get("/")), atOnce(backend(response("302 Found", "Location: /a")), backendCloses)}},
		{name: "its half to end the body", steps: []step{client(get("/")), backend(response("200 OK") + "hello"), backendHalfCloses}},
	}},
	{name: "the client outlasts the backend", clients: from11, backends: anyHTTP1, needsProxy: true, rows: []row{
		{name: "after a length", steps: []step{client(get("/")), backend(ok("Connection: close")), clientKeepsConnection, client(post()), backend(ok())}},
		{name: "after a body that the close ends", steps: []step{client(get("/")), backend(response("200 OK") + "hello"), backendCloses, clientKeepsConnection}},
	}},
	{name: "the backend fails", clients: anyVersion, backends: anyVersion, rule: always, rows: []row{
		{name: "before it answers", steps: []step{client(post()), backendCloses, clientSeesFailure}},
		{name: "before it answers, with a reset", steps: []step{client(post()), backendResets, clientSeesFailure}},
		{name: "during an upload", steps: []step{client(upload), backendCloses, clientSeesFailure}},
		{name: "short of its length", steps: []step{client(get("/")), backend(halfOfTen), backendCloses, clientSeesFailure}},
		{name: "short of its length, at once", steps: []step{client(get("/")), atOnce(backend(halfOfTen), backendCloses), clientSeesFailure}},
		{name: "with a reset in a body of unknown length", steps: []step{client(get("/")), backend(chunkedOK + chunks("hello")), backendResets, clientSeesFailure}},
	}},
	{name: "the backend cuts", clients: anyVersion, backends: from11, rule: always, rows: []row{
		{name: "its head", steps: []step{client(post()), backend("HTTP/1.1 200 OK\r\nContent-Le"), backendCloses, clientSeesFailure}},
		{name: "between chunks", steps: []step{client(get("/")), backend(chunkedOK + chunks("hello")), backendCloses, clientSeesFailure}},
		{name: "inside a chunk", steps: []step{client(get("/")), backend(chunkedOK + "a\r\nhello"), backendCloses, clientSeesFailure}},
		{name: "after a 103", steps: []step{client(post()), backend(earlyHints), backendCloses, clientSeesFailure}},
	}},
	{name: "early answers", clients: anyVersion, backends: anyVersion, rows: []row{
		{name: "413 and a close", steps: []step{client(upload), backend(tooLarge)}},
		{name: "401 with no close", steps: []step{client(upload), backend(withBody(response("401 Unauthorized"), "hello"))}},
	}},
	{name: "early answers to a client that goes on", clients: anyVersion, backends: from11, needsProxy: true, rows: []row{
		// Python's http.client reads nothing until it has sent all, and gives up if it cannot.
		{name: "413 and a close", steps: []step{client(upload), backend(tooLarge), client(megabyte[:1000]), moment, client(megabyte[1000:])}},
		{name: "401 with no close", steps: []step{client(upload), backend(withBody(response("401 Unauthorized"), "hello")), client(megabyte[:1000]), moment, client(megabyte[1000:])}},
		{name: "200 before the upload is read", steps: []step{client(upload), backend(ok()), client(megabyte)}},
		{name: "a 200's head before the upload is read", steps: []step{client(upload), backend(chunkedOK), client(megabyte), backend(hello)}},
	}},
	{name: "a reused connection closes", clients: anyVersion, backends: only11, rule: always, needsProxy: true, rows: []row{
		{name: "under a GET", steps: []step{warmUp, again, client(get("/")), backendClosesIfReused, backend(ok())}},
		{name: "under a GET, with a reset", steps: []step{warmUp, again, client(get("/")), backendResetsIfReused, backend(ok())}},
		{name: "under a HEAD", steps: []step{warmUp, again, client(request("HEAD /")), backendClosesIfReused, backend(response("200 OK"))}},
		{name: "under a DELETE", steps: []step{warmUp, again, client(request("DELETE /")), backendClosesIfReused, backend(ok())}},
		{name: "under a PUT", steps: []step{warmUp, again, client(withBody(request("PUT /"), "hello")), backendClosesIfReused, backend(ok())}},
		{name: "under a new client's GET", steps: []step{warmUp, clientReconnects, client(get("/")), backendClosesIfReused, backend(ok())}},
	}},
	{name: "a reused connection closes in HTTP 1.1", clients: only11, backends: only11, rule: always, needsProxy: true, rows: []row{
		{name: "under a POST", steps: []step{warmUp, client(post()), atOnce(backendClosesIfReused, clientDecides)}},
		{name: "under an upgrade", steps: []step{warmUp, client(openSocket), backendClosesIfReused, backend(socketOpens), client(frame)}},
		{name: "at the time that it gave", steps: []step{
			client(get("/")), backend(ok(keepAlive, "Keep-Alive: timeout=1")), pause(time.Second), client(post()), backendClosesIfReused, backend(ok()),
		}},
	}},
}
