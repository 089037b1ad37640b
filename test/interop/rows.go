package interop

// A rule says what lbd has to do with a row. Under every rule it must not
// hang, and what it passes on must be well formed.
type rule int

const (
	// likePeers: lbd carries the row in each pairing in which any peer does.
	likePeers rule = iota
	// always: the steps have to succeed through lbd, whatever the peers do.
	always
	// mayRefuse: the framing is open to doubt, so lbd may refuse what a peer carries.
	mayRefuse
)

// A row is a dialogue between a client and a backend.
type row struct {
	name string
	// request and response are short for the usual two steps. They default to a GET and a 200.
	request, response string
	steps             []step
	// rule overrides the group's.
	rule rule
	// expendable is a header that a proxy may drop, since it is not valid.
	expendable string
}

// A group is rows that are played in each pairing of some clients and backends.
type group struct {
	name              string
	clients, backends []version
	rule              rule
	// needsProxy is set if the steps ask for something that only a proxy does, so they fail direct.
	needsProxy bool
	rows       []row
}

var (
	anyVersion = []version{http10, http11, http2}
	anyHTTP1   = []version{http10, http11}
	from11     = []version{http11, http2}
	only10     = []version{http10}
	only11     = []version{http11}
	only2      = []version{http2}
)
