package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/websocket"
)

// client brings a new HTTP/1.1 connection into the state that is to be measured, and leaves it there.
// resume fails unless the proxy still carries the connection.
type client func(conn net.Conn, backend *app) (resume func() error, err error)

var clients = map[clientPattern]client{keepsAlive: idleClient, upgrades: webSocketClient, uploadsSlowly: uploadClient}

// idleClient has had a request answered.
func idleClient(conn net.Conn, _ *app) (resume func() error, err error) {
	get := func() error {
		if _, err := fmt.Fprintf(conn, "GET /%s HTTP/1.1\r\nHost: %s\r\n\r\n", small.name, conn.RemoteAddr()); err != nil {
			return err
		}
		return readSmall(conn)
	}
	return get, get()
}

// webSocketClient has had a message echoed.
func webSocketClient(conn net.Conn, _ *app) (resume func() error, err error) {
	config, err := websocket.NewConfig(fmt.Sprintf("ws://%s%s", conn.RemoteAddr(), echoPath), "http://"+host)
	if err != nil {
		return nil, err
	}
	ws, err := websocket.NewClient(config, conn)
	if err != nil {
		return nil, err
	}
	echo := func() error {
		message := []byte("hello")
		if _, err := ws.Write(message); err != nil {
			return err
		}
		_, err := io.ReadFull(ws, message)
		return err
	}
	return echo, echo()
}

// uploadClient has sent the start of a body, and that has reached the backend.
func uploadClient(conn net.Conn, backend *app) (resume func() error, err error) {
	if _, err := fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n", uploadPath, conn.RemoteAddr(), uploadBytes); err != nil {
		return nil, err
	}
	for range slowPieces {
		if _, err := conn.Write(make([]byte, pieceBytes)); err != nil {
			return nil, err
		}
		select {
		case <-backend.pieces:
		case <-time.After(patience):
			return nil, errors.New("the start of the body did not reach the backend")
		}
	}
	return func() error {
		if _, err := conn.Write(make([]byte, uploadBytes-slowPieces*pieceBytes)); err != nil {
			return err
		}
		return readSmall(conn)
	}, nil
}

func readSmall(conn net.Conn) error {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return checkSmall(response)
}

// checkSmall reads a response, which must be the whole small reply.
func checkSmall(response *http.Response) error {
	if n, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK || int(n) != small.bytes {
		return errors.Join(err, fmt.Errorf("not every request succeeded: got %s with %d bytes", response.Status, n))
	}
	return nil
}
