package rig

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/signal"
	"syscall"
)

// Tier is the part of lbd that carries a connection, as its metrics name it.
type Tier string

// The two tiers.
const (
	TierL4 Tier = "l4"
	TierL7 Tier = "l7"
)

// The headers in which a backend tells what it saw.
const (
	BackendHeader = "Backend"
	ClientHeader  = "Forwarded-Client"
)

// serveWeb speaks HTTP/1.1 and cleartext HTTP/2, and stops gracefully on SIGTERM.
func serveWeb(name string, listener net.Listener) error {
	server := &http.Server{Handler: WebHandler(name), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-terminated.Done():
		return server.Shutdown(context.Background())
	}
}

// WebHandler answers /fail with 500, /stream with each piece of the request's
// body as it comes, and all else with the whole body.
func WebHandler(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(BackendHeader, name)
		w.Header().Set(ClientHeader, r.Header.Get("X-Forwarded-For"))
		switch r.URL.Path {
		case "/fail":
			w.WriteHeader(http.StatusInternalServerError)
		case "/stream":
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex() // HTTP/2 always is.
			piece := make([]byte, 64)
			for control.Flush() == nil {
				n, err := r.Body.Read(piece)
				_, _ = w.Write(piece[:n])
				if err != nil {
					return
				}
			}
		default:
			body, _ := io.ReadAll(r.Body) // The client checks what comes back.
			fmt.Fprintf(w, "%s", body)
		}
	}
}
