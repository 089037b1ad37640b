package l7_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"

	"github.com/lbd/lbd/pkg/l7"
)

// A header sends a request to the canary.
func Example() {
	var pools []l7.Pool
	for _, name := range []string{"stable", "next"} {
		backend := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, name) }))
		defer backend.Close()
		address := netip.MustParseAddrPort(backend.Listener.Addr().String())
		pools = append(pools, l7.Pool{Name: name, Backends: []l7.Backend{{Address: address, Weight: 1}}})
	}

	proxy := l7.New(l7.Options{})
	err := proxy.Apply(l7.Config{
		Pools: pools,
		Services: []l7.Service{{
			Name:   "web",
			Routes: []l7.Route{{Name: "all", Pool: "stable", Canary: &l7.Canary{Pool: "next", Header: "X-Canary"}}},
		}},
	})
	if err != nil {
		log.Panic(err)
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Panic(err)
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go proxy.Serve("web", conn)
		}
	}()

	for _, value := range []string{"never", "always", "always"} {
		request, _ := http.NewRequest(http.MethodGet, "http://"+listener.Addr().String(), nil)
		request.Header.Set("X-Canary", value)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			log.Panic(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		fmt.Printf("%s: %s\n", value, body)
	}
	for _, requests := range proxy.Stats().Requests {
		fmt.Printf("pool %s took %d\n", requests.Pool, requests.Count)
	}

	listener.Close()
	if err := proxy.Shutdown(context.Background()); err != nil {
		log.Panic(err)
	}
	// Output:
	// never: stable
	// always: next
	// always: next
	// pool stable took 1
	// pool next took 2
}

// A backend joins, and half of the clients are asked to reconnect.
func ExampleProxy_Rebalance() {
	config := l7.Config{
		Services: []l7.Service{{Name: "web", Pool: "all", Balance: l7.PerConnection}},
		Pools:    []l7.Pool{{Name: "all"}},
	}
	proxy := l7.New(l7.Options{})
	defer proxy.Close()
	addBackend := func() *httptest.Server {
		backend := httptest.NewServer(http.NotFoundHandler())
		address := netip.MustParseAddrPort(backend.Listener.Addr().String())
		config.Pools[0].Backends = append(config.Pools[0].Backends, l7.Backend{Address: address, Weight: 1})
		if err := proxy.Apply(config); err != nil {
			log.Panic(err)
		}
		return backend
	}

	defer addBackend().Close()
	for range 4 {
		client, conn := net.Pipe()
		defer client.Close()
		go proxy.Serve("web", conn)
		go fmt.Fprint(client, "GET / HTTP/1.1\r\nHost: web\r\n\r\n")
		_, _ = client.Read(make([]byte, 4096))
	}
	defer addBackend().Close()

	for _, moves := range proxy.Rebalance("web", l7.RebalanceOptions{}) {
		fmt.Println(moves.Connections, "of", len(proxy.Clients()), "clients move")
	}
	// Output: 2 of 4 clients move
}

// Three kube-apiservers, of which the last is stopping and loses its watches. Callers
// keep the identity in their certificates.
func ExampleIdentity() {
	var serving, frontProxy tls.Certificate // from tls.LoadX509KeyPair
	clusterCA := x509.NewCertPool()

	proxy := l7.New(l7.Options{})
	defer proxy.Close()
	err := proxy.Apply(l7.Config{
		Services: []l7.Service{{
			Name: "kube-api", Pool: "apiservers", MoveWatches: true,
			TLS: &tls.Config{Certificates: []tls.Certificate{serving}, ClientCAs: clusterCA, ClientAuth: tls.RequestClientCert},
		}},
		Pools: []l7.Pool{{
			Name: "apiservers", Identity: l7.FrontProxy,
			TLS: &tls.Config{Certificates: []tls.Certificate{frontProxy}, RootCAs: clusterCA, ServerName: "kubernetes"},
			Backends: []l7.Backend{
				{Address: netip.MustParseAddrPort("10.0.0.11:6443"), Weight: 1},
				{Address: netip.MustParseAddrPort("10.0.0.12:6443"), Weight: 1},
				{Address: netip.MustParseAddrPort("10.0.0.13:6443"), Leaving: true},
			},
		}},
	})
	fmt.Println(len(proxy.Stats().Backends), err)
	// Output: 3 <nil>
}
