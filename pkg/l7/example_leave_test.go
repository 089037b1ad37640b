package l7_test

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"

	"github.com/lbd/lbd/pkg/l7"
)

// An idle HTTP/1.1 client keeps its connection, and its next response is the last.
func ExampleProxy_GoAway() {
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer backend.Close()
	proxy := l7.New(l7.Options{})
	defer proxy.Close()
	err := proxy.Apply(l7.Config{
		Services: []l7.Service{{Name: "web", Pool: "web"}},
		Pools:    []l7.Pool{{Name: "web", Backends: []l7.Backend{{Address: netip.MustParseAddrPort(backend.Listener.Addr().String()), Weight: 1}}}},
	})
	if err != nil {
		log.Panic(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			proxy.Serve("web", conn)
		}
	}()

	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		log.Panic(err)
	}
	defer client.Close()
	for range 2 {
		fmt.Fprint(client, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(client), nil)
		if err != nil {
			log.Panic(err)
		}
		response.Body.Close()
		fmt.Println(response.Status, "last:", response.Close)
		proxy.GoAway()
	}
	// Output:
	// 200 OK last: false
	// 200 OK last: true
}

// A connection that comes after Dismiss gets one response, which is its last.
func ExampleProxy_Dismiss() {
	proxy := l7.New(l7.Options{})
	if err := proxy.Apply(l7.Config{Services: []l7.Service{{Name: "web"}}}); err != nil {
		log.Panic(err)
	}
	proxy.Dismiss()

	client, accepted := net.Pipe()
	go proxy.Serve("web", accepted)
	fmt.Fprint(client, "HEAD / HTTP/1.1\r\nHost: web\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(client), &http.Request{Method: http.MethodHead})
	if err != nil {
		log.Panic(err)
	}
	response.Body.Close()
	client.Close()
	fmt.Println(response.Status, "last:", response.Close)
	fmt.Println("shutdown:", proxy.Shutdown(context.Background()))
	// Output:
	// 404 Not Found last: true
	// shutdown: <nil>
}
