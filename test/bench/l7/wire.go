package main

// protocol is what is spoken on one side of a proxy. HTTP/2 in cleartext is with prior knowledge, and TLS is 1.3.
type protocol struct {
	http2, tls bool
}

var (
	h2c      = protocol{http2: true}
	h2       = protocol{http2: true, tls: true}
	http1    = protocol{}
	http1TLS = protocol{tls: true}
)

func (p protocol) scheme() string {
	if p.tls {
		return "https"
	}
	return "http"
}

// id is the protocol's name in ALPN, and in h2load's output.
func (p protocol) id() string {
	switch p {
	case h2c:
		return "h2c"
	case h2:
		return "h2"
	}
	return "http/1.1"
}

// wire is what a proxy speaks with its clients, and with its backend.
type wire struct {
	front, back protocol
}

// both is the wire with one protocol on both sides.
func both(p protocol) wire { return wire{front: p, back: p} }
