package l4_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/lbd/lbd/pkg/l4"
)

// A successor takes over the socket, which is never closed. Between processes, the
// files go over a Unix socket with their names.
func ExampleBalancer_Files() {
	blue, green := greeter("blue"), greeter("green")
	defer blue.Close()
	defer green.Close()
	listen := freeAddress()
	to := func(backend netip.AddrPort) []l4.Service {
		return []l4.Service{{Name: "web", Listen: []netip.AddrPort{listen}, Backends: []l4.Backend{{Address: backend, Weight: 1}}}}
	}
	old, err := l4.Open(l4.Options{Hook: l4.HookUserspace})
	if err != nil {
		log.Panic(err)
	}
	if err := old.Apply(to(addressOf(blue))); err != nil {
		log.Panic(err)
	}

	files, err := old.Files()
	if err != nil {
		log.Panic(err)
	}
	successor, err := l4.Open(l4.Options{Hook: l4.HookUserspace, Inherited: files})
	for _, f := range files {
		f.Close()
	}
	if err != nil {
		log.Panic(err)
	}
	defer successor.Close()

	old.Suspend()
	if err := errors.Join(successor.Resume(), successor.Apply(to(addressOf(green)))); err != nil {
		log.Panic(err) // or close the successor, and call old.Resume
	}
	fmt.Println(fetch(listen))
	if err := errors.Join(old.Leave(), old.Shutdown(context.Background()), old.Close()); err != nil {
		log.Panic(err)
	}
	fmt.Println(fetch(listen))
	// Output:
	// blue
	// green
}
