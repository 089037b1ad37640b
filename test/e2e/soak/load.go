package soak

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

// soakProfile is how a client behaves. Every client waits for its answers before it sends more.
type soakProfile struct {
	// think is its longest pause, and keep the longest that it uses a connection for.
	think, keep time.Duration
	// stream is its longest response, or 0 if they come at once.
	stream time.Duration
}

// soakLoad is the clients, and all the requests that they have made.
type soakLoad struct {
	clients              sync.WaitGroup
	dialling, restarting *sync.RWMutex

	mu       sync.Mutex
	requests []*soakRequest
}

// startLoad returns a function that stops the clients, and waits for them.
func (s *soak) startLoad() (stop func() []*soakRequest) {
	load := &soakLoad{dialling: &s.dialling, restarting: &s.restarting}
	ctx, cancel := context.WithCancel(s.T.Context())
	const think = 600 * time.Millisecond
	longest := min(*soakLength/15, 20*time.Second)
	for _, path := range s.paths() {
		if path.kind == soakUDP {
			random := s.newRandom()
			load.clients.Go(func() { load.startSessions(ctx, path, random) })
			continue
		}
		// Nothing asks a client at L4 to leave, so a backend that stops waits for it.
		profiles := []soakProfile{{think: think}, {think: think, keep: 2 * time.Second}, {think: think, stream: longest}}
		if path.tier == rig.TierL7 {
			profiles = append(profiles, soakProfile{think: think / 4, keep: time.Hour}, soakProfile{think: 4 * time.Second, keep: time.Hour},
				soakProfile{think: think, keep: time.Hour, stream: longest})
		}
		for _, profile := range profiles {
			for _, http1 := range []bool{true, false} {
				c := &soakClient{soakProfile: profile, load: load, path: path, http1: http1, random: s.newRandom()}
				load.clients.Go(func() { c.run(ctx) })
			}
		}
	}
	return func() []*soakRequest {
		cancel()
		load.clients.Wait()
		return load.requests
	}
}

func (l *soakLoad) enter(q *soakRequest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	q.id, q.began = soakID(len(l.requests)), time.Now()
	l.requests = append(l.requests, q)
}

type soakClient struct {
	soakProfile
	load   *soakLoad
	path   soakPath
	http1  bool
	random *rand.Rand
	// conns holds the connection in use, last, and those that it replaced in this burst.
	conns []*soakConn
}

func (c *soakClient) run(ctx context.Context) {
	defer c.closeAllBut(0)
	for ctx.Err() == nil {
		c.waitOutRestart()
		burst := 1
		if !c.http1 {
			burst += c.random.IntN(3)
		}
		var open sync.WaitGroup
		for range burst {
			q := c.randomRequest()
			c.load.enter(q)
			conn, err := c.reserve()
			if err != nil {
				q.connected, q.ended, q.err = q.began, time.Now(), err
				continue
			}
			open.Go(func() { conn.send(q) })
		}
		open.Wait()
		if c.closeAllBut(1); len(c.conns) > 0 && time.Since(c.conns[0].connected) > c.keep {
			c.closeAllBut(0)
		}
		select {
		case <-ctx.Done():
		case <-time.After(soakUpTo(c.random, c.think)):
		}
	}
}

// waitOutRestart pauses a client with long streams or connections while lbd restarts. lbd accepts new ones
// while it stops, so it would otherwise wait for all of shutdownTimeout and then reset them.
func (c *soakClient) waitOutRestart() {
	if !c.path.throughProcess() || c.stream == 0 && (c.path.tier == rig.TierL7 || c.keep == 0) {
		return
	}
	if !c.load.restarting.TryRLock() {
		c.closeAllBut(0)
		c.load.restarting.RLock()
	}
	c.load.restarting.RUnlock()
}

func (c *soakClient) reserve() (*soakConn, error) {
	for len(c.conns) == 0 || !c.conns[len(c.conns)-1].reserve() {
		conn, err := c.dial()
		if err != nil {
			return nil, err
		}
		c.conns = append(c.conns, conn)
	}
	return c.conns[len(c.conns)-1], nil
}

func (c *soakClient) dial() (*soakConn, error) {
	if c.path.tier == rig.TierL4 {
		c.load.dialling.RLock()
		defer c.load.dialling.RUnlock()
	}
	return c.path.dial(c.http1)
}

func (c *soakClient) closeAllBut(n int) {
	for ; len(c.conns) > n; c.conns = c.conns[1:] {
		c.conns[0].Close()
	}
}

func (c *soakClient) randomRequest() *soakRequest {
	oneIn := func(n int) bool { return c.random.IntN(n) == 0 }
	size := func() int {
		if oneIn(25) {
			return 1 + c.random.IntN(soakLargestBody)
		}
		return 1 + c.random.IntN(2048)
	}
	q := &soakRequest{path: c.path, http1: c.http1, method: http.MethodGet, download: size(), closing: oneIn(50)}
	// The policy covers GETs alone, so a POST on its route must run once too.
	if q.retryRoute = !oneIn(8); oneIn(2) {
		q.method, q.upload, q.unsized, q.retryRoute = http.MethodPost, size(), oneIn(2), oneIn(4)
	}
	switch {
	case c.stream > 0:
		q.pieces = 2 + int(soakUpTo(c.random, c.stream)/soakPieceGap)
		q.download, q.abandoned = max(q.download, q.pieces), oneIn(4)
	case oneIn(8):
		q.refuser = soakBackends[c.random.IntN(len(soakBackends))]
	case c.path.kind == soakFiltered && q.method == http.MethodGet && oneIn(5):
		q.denial = soakDenials[c.random.IntN(len(soakDenials))]
	}
	return q
}

func soakUpTo(random *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(limit)))
}
