//go:build vm

package vm

import (
	"context"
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
	transport *http.Transport
}

// A habit is how a caller uses connections.
type habit string

const (
	oneConnection  habit = "on one connection"
	newConnections habit = "on a connection each"
	keepAlive      habit = "over HTTP/1.1"
	http2          habit = "over HTTP/2"
)

func newCaller(t *testing.T, from *lab.Host, address string, h habit) caller {
	var dialled atomic.Bool
	transport := &http.Transport{
		DisableKeepAlives: h == newConnections,
		Protocols:         new(http.Protocols),
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if dialled.Swap(true) && h == oneConnection {
				return nil, errors.New("the connection has ended")
			}
			return from.Dial(ctx, network, address)
		},
	}
	transport.Protocols.SetHTTP1(h != http2)
	transport.Protocols.SetUnencryptedHTTP2(h == http2)
	t.Cleanup(transport.CloseIdleConnections)
	return caller{fmt.Sprintf("requests to %s %s", address, h), address, transport}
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
		check(t, err)
		counts[backend]++
	}
	return counts
}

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
			for last := false; !last; time.Sleep(50 * time.Millisecond) {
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
