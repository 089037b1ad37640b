package l4

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

// The data path's timeouts are not settings, so this test takes as long as they do.
func TestFlowsOfVanishedClientsEndAndLiveHalfClosesLast(t *testing.T) {
	rig.Background(t)
	const vanished, limit = 100, 3 * time.Minute
	var sites []*halfCloseSite
	for _, m := range rig.Modes {
		sites = append(sites, newHalfCloseSite(t, m, vanished))
	}
	start := time.Now()

	for _, s := range sites {
		eventually.Succeeds(t, limit-time.Since(s.cutAt), func() error {
			if got := s.Backend("b1").Connections; got != s.counted {
				time.Sleep(time.Second)
				return fmt.Errorf("%v: lbd counts %d connections, want %d", s.Config.Mode, got, s.counted)
			}
			return nil
		})
		t.Logf("%v: the flows had ended %v after their clients vanished", s.Config.Mode, time.Since(s.cutAt).Round(time.Second))
	}
	// The live ones have now been silent for longer than those that ended.
	time.Sleep(130*time.Second - time.Since(start))
	for _, s := range sites {
		for _, ends := range s.halfClosed {
			rig.Check(t, ends.reader.SetDeadline(time.Now().Add(rig.Patience)))
			_, err := io.WriteString(ends.writer, "late")
			rig.Check(t, err)
			rig.Check(t, ends.writer.CloseWrite())
			if got, err := io.ReadAll(ends.reader); string(got) != "late" || err != nil {
				t.Errorf("%v: a half-closed connection gave %q (%v)", s.Config.Mode, got, err)
			}
		}
	}
}

// halfClosed is a connection on which only writer may still send.
type halfClosed struct{ writer, reader *net.TCPConn }

// halfCloseSite is a rig whose one backend is served by the test.
type halfCloseSite struct {
	*rig.Rig
	halfClosed []halfClosed
	// counted is how many of them count as connections.
	counted int
	cutAt   time.Time
}

func newHalfCloseSite(t *testing.T, m rig.Mode, vanished int) *halfCloseSite {
	s := &halfCloseSite{Rig: rig.New(t, m), counted: 2}
	if m.Forward != l4.NAT {
		s.counted = 1 // not the one that its client has closed
	}
	host, _ := s.AddServer("b")
	listener, err := host.Listen("tcp4", ":"+rig.EchoPort)
	rig.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	health, err := host.Listen("tcp4", ":"+rig.HealthPort)
	rig.Check(t, err)
	t.Cleanup(func() { health.Close() })
	go http.Serve(health, rig.HealthHandler()) //nolint:errcheck // It ends with its listener.
	s.StartLBD()

	connect := func(from *lab.Host) (client, server *net.TCPConn) {
		dialled, err := from.Dial(t.Context(), "tcp", net.JoinHostPort(rig.VIP, rig.EchoPort))
		rig.Check(t, err)
		accepted, err := listener.Accept()
		rig.Check(t, err)
		client, server = dialled.(*net.TCPConn), accepted.(*net.TCPConn)
		t.Cleanup(func() { client.Close(); server.Close() })
		rig.Check(t, errors.Join(client.SetKeepAlive(false), server.SetKeepAlive(false)))
		return client, server
	}

	client, server := connect(s.Client)
	rig.Check(t, client.CloseWrite())
	s.halfClosed = append(s.halfClosed, halfClosed{server, client})
	client, server = connect(s.Client)
	rig.Check(t, server.CloseWrite())
	s.halfClosed = append(s.halfClosed, halfClosed{client, server})

	phone := s.Lab.Host("phone")
	cable := s.LAN.Join(phone, "eth0", "10.0.0.5/24")
	var servers []*net.TCPConn
	for range vanished {
		_, server := connect(phone)
		servers = append(servers, server)
	}
	cable.Cut()
	rig.Check(t, s.Lab.Err())
	s.cutAt = time.Now()
	// Some servers close their socket, and some wait for the client to close too.
	for i, server := range servers {
		rig.Check(t, []func() error{server.Close, server.CloseWrite}[i%2]())
	}
	return s
}
