package l4_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// This diverts every connection to package l7, and stops both tiers in the order that
// loses no request.
func ExampleBalancer_Shutdown() {
	proxy := l7.New(l7.Options{})
	balancer, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	if err != nil {
		log.Panic(err)
	}
	listen := freeAddress()
	err = errors.Join(
		proxy.Apply(l7.Config{Services: []l7.Service{{Name: "web"}}}),
		balancer.Apply([]l4.Service{{
			Name: "web", Listen: []netip.AddrPort{listen},
			Divert: &l4.Divert{Percent: 100, Serve: func(conn net.Conn) { proxy.Serve("web", conn) }},
		}}),
	)
	if err != nil {
		log.Panic(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()

	request, _ := http.NewRequestWithContext(ctx, http.MethodHead, "http://"+listen.String(), nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		log.Panic(err)
	}
	response.Body.Close() // The client keeps its connection.
	fmt.Println(response.Status)

	proxy.Dismiss()
	fmt.Println(errors.Join(balancer.Shutdown(ctx), proxy.Shutdown(ctx), balancer.Close()))
	// Output:
	// 404 Not Found
	// <nil>
}
