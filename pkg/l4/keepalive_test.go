package l4_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
)

func TestAResetThatBypassesTheNodeIsFoundOut(t *testing.T) {
	l4.SetMaxSilence(t, time.Second/10)
	r := newRig(t, l4.Options{Hook: l4.HookXDP})
	r.holdVIPs(t)

	const port = 81
	dsr := l4.Service{Name: "dsr", Listen: dsrVIP.both(port), Forward: l4.DSR, Backends: backends(r.one.both(port)...)}
	local := l4.Service{Name: "local", Listen: natVIP.both(port), Backends: backends(r.node.both(port)...)}
	r.apply(t, dsr, local)

	var kept [][2]net.Conn
	for m, s := range map[*machine]l4.Service{r.one: dsr, r.node: local} {
		listener, err := m.Listen("tcp", fmt.Sprint(":", port))
		must(t, err)
		defer listener.Close()
		for i := range 4 {
			client, err := r.far.Dial(t.Context(), "tcp", s.Listen[i%2].String())
			must(t, err)
			defer client.Close()
			server, err := listener.Accept()
			must(t, err)
			defer server.Close()
			must(t, client.SetDeadline(time.Now().Add(2*patience)))
			if i < 2 {
				kept = append(kept, [2]net.Conn{client, server})
				continue
			}
			must(t, errors.Join(server.(*net.TCPConn).SetLinger(0), server.Close()))
			if _, err := io.ReadAll(client); !errors.Is(err, syscall.ECONNRESET) {
				t.Fatalf("the client read %v, want a reset", err)
			}
		}
	}

	r.awaitLoad(t, load{connections: len(kept)})
	for _, ends := range kept {
		client, server := ends[0], ends[1]
		go io.CopyN(server, server, 100) //nolint:errcheck // the client checks the echo
		must(t, (&conn{Conn: client}).echo(100))
	}
}

// A backend that cannot deliver its response gives the connection up without a FIN or a reset.
func TestABackendThatGaveUpOnAVanishedClientIsFoundOut(t *testing.T) {
	l4.SetMaxSilence(t, time.Second/10)
	eachHook(t, kernelHooks, func(t *testing.T, r *rig) {
		const port = 81
		r.holdVIPs(t)
		s := l4.Service{Name: "nat", Listen: natVIP.both(port), Backends: backends(r.one.both(port)...)}
		r.apply(t, s)
		r.one.Sysctl("net/ipv4/tcp_retries2", "1")
		listener, err := r.one.Listen("tcp", fmt.Sprint(":", port))
		must(t, err)
		defer listener.Close()

		vanishing := &machine{r.lab.Host("vanishing"), place{front, 3}}
		cable := r.front.Join(vanishing.Host, "eth0", vanishing.prefixes()...)
		var servers []net.Conn
		for _, to := range s.Listen {
			client, err := vanishing.Dial(t.Context(), "tcp", to.String())
			must(t, err)
			defer client.Close()
			server, err := listener.Accept()
			must(t, err)
			defer server.Close()
			servers = append(servers, server)
		}
		cable.Cut()
		must(t, r.lab.Err())
		r.awaitLoad(t, load{connections: len(servers)})

		for _, server := range servers {
			_, err := io.WriteString(server, "response")
			must(t, err)
		}
		r.awaitLoad(t, load{})
	})
}
