package admin

import (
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

// patience bounds a call, so that a stopped lbd cannot hang a script.
const patience = 30 * time.Second

// ErrNotRunning is wrapped by a [Client]'s errors when nothing listens.
var ErrNotRunning = errors.New("lbd is not running")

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
	return &Client{stateDir: stateDir, http: &http.Client{Transport: transport, Timeout: patience}}
}

// Status takes a reading.
func (c *Client) Status(ctx context.Context) (Status, error) {
	body, err := c.call(ctx, http.MethodGet, "/status")
	if err != nil {
		return Status{}, err
	}
	var status Status
	if err := json.Unmarshal(body, &status); err != nil {
		return Status{}, fmt.Errorf("read the status from %s: %w", SocketPath(c.stateDir), err)
	}
	return status, nil
}

// Reload makes lbd read its file again. It returns once the new config is in
// force, or with the reasons why the old one stays.
func (c *Client) Reload(ctx context.Context) error {
	_, err := c.call(ctx, http.MethodPost, "/reload")
	return err
}

func (c *Client) call(ctx context.Context, method, path string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, "http://lbd"+path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.explain(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, c.explain(err)
	}
	if resp.StatusCode != http.StatusOK {
		return nil, errors.New(strings.TrimSpace(string(body)))
	}
	return body, nil
}

// explain words a transport error for an operator.
func (c *Client) explain(err error) error {
	path := SocketPath(c.stateDir)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w: nothing listens on %s; start `lbd run`, or check -c and node.stateDir", ErrNotRunning, path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("connect to %s: permission denied; run this as the user that runs lbd", path)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("lbd does not answer on %s; check whether its process is stopped", path)
	}
	return fmt.Errorf("talk to lbd on %s: %w", path, err)
}
