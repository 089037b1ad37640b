//go:build vm

package vm

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/lab"

	"github.com/lbd/lbd/test/internal/rig"
)

// The services of vagrant/provision/balancer.sh.
const (
	vip   = "192.168.56.100"
	webL4 = vip + ":80"
	webL7 = vip + ":8080"
)

// A caller posts requests, one at a time. It never sends one twice, unless the
// server says that it ignored the first.
type caller struct {
	name      string
	address   string
	transport transport
}

type transport interface {
	http.RoundTripper
	CloseIdleConnections()
}

// connectionUse is how a caller uses connections.
type connectionUse string

const (
	oneConnection  connectionUse = "on one connection"
	newConnections connectionUse = "on a connection each"
	keepAlive      connectionUse = "over HTTP/1.1"
	http2          connectionUse = "over HTTP/2"
)

func newCaller(t *testing.T, from *lab.Host, address string, h connectionUse) caller {
	c := caller{fmt.Sprintf("requests to %s %s", address, h), address, &singleConnection{from: from}}
	if h != oneConnection {
		var protocols http.Protocols
		protocols.SetHTTP1(h != http2)
		protocols.SetUnencryptedHTTP2(h == http2)
		c.transport = &http.Transport{DialContext: from.Dial, DisableKeepAlives: h == newConnections, Protocols: &protocols}
	}
	t.Cleanup(c.transport.CloseIdleConnections)
	return c
}

// singleConnection dials once. On a busy machine, an [http.Transport] would give
// up a sound connection of its own accord.
type singleConnection struct {
	from   *lab.Host
	conn   net.Conn
	reader *bufio.Reader
}

func (s *singleConnection) RoundTrip(request *http.Request) (*http.Response, error) {
	if s.conn == nil {
		conn, err := s.from.Dial(request.Context(), "tcp", request.Host)
		if err != nil {
			return nil, err
		}
		s.conn, s.reader = conn, bufio.NewReader(conn)
	}
	if err := errors.Join(s.conn.SetDeadline(time.Now().Add(patience)), request.Write(s.conn)); err != nil {
		return nil, err
	}
	return http.ReadResponse(s.reader, request)
}

func (s *singleConnection) CloseIdleConnections() {
	if s.conn != nil {
		s.conn.Close()
	}
}

// post returns the name of the backend that answered.
func (c caller) post() (string, error) {
	client := http.Client{Transport: c.transport, Timeout: patience}
	response, err := client.Post("http://"+c.address, "text/plain", strings.NewReader("test"))
	if err != nil {
		return "", fmt.Errorf("%s: %w", c.name, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "", fmt.Errorf("%s: %w", c.name, err)
	}
	if response.StatusCode != http.StatusOK || !strings.HasPrefix(string(body), "backend-") {
		return "", fmt.Errorf("%s: %s: %s", c.name, response.Status, body)
	}
	return strings.TrimSpace(string(body)), nil
}

// spread makes one request of each caller, and counts the answers of each backend.
func spread(t *testing.T, callers []caller) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for _, c := range callers {
		backend, err := c.post()
		rig.Check(t, err)
		counts[backend]++
	}
	return counts
}

// pause leaves the guest time for more than requests.
const pause = 200 * time.Millisecond

// underLoad runs action while the callers repeat requests, and fails if one does.
// Each has an answer before the action starts, and another after it has ended.
func underLoad(t *testing.T, callers []caller, action func()) {
	t.Helper()
	spread(t, callers)
	var (
		done     atomic.Bool
		answered atomic.Int64
		workers  sync.WaitGroup
	)
	for _, c := range callers {
		workers.Go(func() {
			for last := false; !last; time.Sleep(pause) {
				last = done.Load()
				if _, err := c.post(); err != nil {
					t.Error(err)
					return
				}
				answered.Add(1)
			}
		})
	}
	defer func() {
		done.Store(true)
		workers.Wait()
		t.Logf("%d requests were answered meanwhile", answered.Load())
	}()
	action()
}

func hangUp(callers []caller) {
	for _, c := range callers {
		c.transport.CloseIdleConnections()
	}
}
