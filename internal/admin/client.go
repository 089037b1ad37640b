package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"
)

// callTimeout bounds a call, so that a frozen lbd cannot hang a script.
const callTimeout = 30 * time.Second

// ErrNotRunning is wrapped by a [Client]'s errors when nothing listens.
var ErrNotRunning = errors.New("lbd is not running")

// ErrOlder means that the running lbd is of an older release, which does not have the requested call.
var ErrOlder = errors.New("the running lbd is older than this command; restart it")

// Client talks to the lbd that owns a state directory. It holds no
// connection between calls, so it needs no closing and outlives restarts.
type Client struct {
	stateDir string
	http     *http.Client
}

// NewClient returns a client for the lbd whose node.stateDir is stateDir.
func NewClient(stateDir string) *Client {
	dial := func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = withSocketPath(stateDir, func(path string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
			return err
		})
		return conn, err
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true}
	return &Client{stateDir: stateDir, http: &http.Client{Transport: transport}}
}

// Status returns the running lbd's current status.
func (c *Client) Status(ctx context.Context) (status Status, err error) {
	err = c.call(ctx, callTimeout, "GET /status", nil, &status)
	return status, err
}

// call sends request to a route such as "GET /status", and decodes the response into answer, both as JSON. request and
// answer may each be nil. The call fails if it takes longer than limit.
func (c *Client) call(ctx context.Context, limit time.Duration, route string, request, answer any) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	resp, err := c.send(ctx, route, request)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if answer != nil {
		if err := json.NewDecoder(resp.Body).Decode(answer); err != nil {
			return c.explain(err)
		}
	}
	return nil
}

// send makes a request to a route such as "GET /status". It turns any status but 200 into an error.
func (c *Client) send(ctx context.Context, route string, request any) (*http.Response, error) {
	var body bytes.Buffer
	if request != nil {
		if err := json.NewEncoder(&body).Encode(request); err != nil {
			return nil, err
		}
	}
	method, path, _ := strings.Cut(route, " ")
	req, err := http.NewRequestWithContext(ctx, method, "http://lbd"+path, &body)
	if err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.explain(err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return nil, ErrOlder
	}
	reason, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, c.explain(err)
	}
	return nil, errors.New(strings.TrimSpace(string(reason)))
}

// explain turns a transport error into a message for an operator.
func (c *Client) explain(err error) error {
	path := SocketPath(c.stateDir)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w: nothing listens on %s; start it with `systemctl start lbd` or `lbd run`, or check -c and node.stateDir", ErrNotRunning, path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("connect to %s: permission denied; use sudo, or run this as the user that runs lbd", path)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("lbd does not answer on %s; check whether its process is stopped", path)
	case errors.Is(err, context.Canceled):
		return errors.New("interrupted before lbd answered; `lbd status` shows what it has done")
	}
	return fmt.Errorf("talk to lbd on %s: %w", path, err)
}
