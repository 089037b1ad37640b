package demo

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"time"
)

// connection is an HTTP/1.1 client connection. It does not use [http.Client], which would hide a lost
// request by sending it again.
type connection struct {
	net.Conn
	reader *bufio.Reader
}

type request struct {
	path string
	// header is one more header line, or empty.
	header string
}

type reply struct {
	status int
	body   string
}

func (c *connection) get(r request) (reply, error) {
	if err := c.SetDeadline(time.Now().Add(requestTimeout)); err != nil {
		return reply{}, err
	}
	head := "GET " + r.path + " HTTP/1.1\r\nHost: demo\r\n"
	if r.header != "" {
		head += r.header + "\r\n"
	}
	if _, err := io.WriteString(c, head+"\r\n"); err != nil {
		return reply{}, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, string(body)}, err
}

func (r reply) expect(statuses ...int) error {
	if !slices.Contains(statuses, r.status) {
		return fmt.Errorf("the answer was %d %s", r.status, http.StatusText(r.status))
	}
	return nil
}
