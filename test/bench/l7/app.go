package main

import (
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	"golang.org/x/net/websocket"
)

const (
	echoPath   = "/echo"
	uploadPath = "/upload"

	// An upload of uploadBytes stands still after slowPieces of pieceBytes.
	uploadBytes = 64 << 10
	pieceBytes  = 1 << 10
	slowPieces  = 2
)

// app is an HTTP/1.1 backend that serves the small reply, echoes on WebSockets, and takes uploads.
type app struct {
	http.Server
	address netip.AddrPort
	// pieces gets a token for each of an upload's slow pieces, once it has arrived.
	pieces chan struct{}
}

func startApp() (*app, error) {
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		return nil, err
	}
	a := &app{address: listener.Addr().(*net.TCPAddr).AddrPort(), pieces: make(chan struct{}, slowPieces)}
	mux := http.NewServeMux()
	mux.HandleFunc("/"+small.name, func(w http.ResponseWriter, _ *http.Request) { writeSmall(w) })
	mux.HandleFunc(uploadPath, a.takeUpload)
	mux.Handle(echoPath, websocket.Handler(func(ws *websocket.Conn) { _, _ = io.CopyBuffer(ws, ws, make([]byte, pieceBytes)) }))
	a.Handler = mux
	go func() { _ = a.Serve(listener) }() // The clients notice every failure.
	return a, nil
}

func (a *app) takeUpload(w http.ResponseWriter, r *http.Request) {
	for range slowPieces {
		if _, err := io.CopyN(io.Discard, r.Body, pieceBytes); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		a.pieces <- struct{}{}
	}
	if _, err := io.CopyN(io.Discard, r.Body, uploadBytes-slowPieces*pieceBytes); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	writeSmall(w)
}

func writeSmall(w http.ResponseWriter) {
	w.Header().Set("Content-Length", strconv.Itoa(small.bytes))
	_, _ = w.Write(make([]byte, small.bytes))
}
