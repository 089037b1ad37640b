//go:build vm

package vm

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab"

	"github.com/lbd/lbd/test/internal/rig"
)

// A router joins three networks, each with an MTU of 1500. The backend is a namespace
// of the guest's, since only its kernel is sure to have tunnel devices.
//
//	10.0.0.0/24, fd00::/64    lbd, on eth1
//	10.1.0.0/24, fd00:1::/64  the backend, on eth2
//	10.2.0.0/24, fd00:2::/64  clients
const tunnelNetwork = `
ip address add 10.0.0.1/24 dev eth1
ip address add fe80::1/64 dev eth1 nodad
ip address add fd00::1/64 dev eth1 nodad
ip route add 10.0.0.0/8 via 10.0.0.254
ip route add fd00::/16 via fd00::254

ip netns add backend
ip link set eth2 netns backend
ip netns exec backend sysctl -q -w net.ipv6.conf.eth2.accept_dad=0 net.ipv4.conf.all.rp_filter=1
ip -n backend -batch - <<END
link set lo up
link set eth2 up
address add 10.1.0.11/24 dev eth2
address add fd00:1::11/64 dev eth2
route add default via 10.1.0.254
route add default via fd00:1::254
END`

// The server stores what is PUT, and never closes a connection.
const tunnelServer = `
mount -t tmpfs none /srv
systemd-run -p Type=forking -p NetworkNamespacePath=/run/netns/backend /usr/sbin/nginx -c /root/nginx.conf`

const tunnelServerConfig = `events {}
http {
	access_log off;
	client_max_body_size 0;
	client_body_temp_path /srv/partial;
	keepalive_timeout 1h;
	client_body_timeout 1h;
	send_timeout 1h;
	server {
		listen 80; listen 81; listen [::]:80; listen [::]:81;
		root /srv;
		dav_methods PUT;
		add_header Client $remote_addr;
	}
}
`

// The backend is set up as docs/guides/dsr.md says, but for the namespace.
const tunnelBackend = `
cd /root
install lbd-backend /usr/local/sbin/
cp lbd-backend.service /etc/systemd/system/
mkdir /etc/systemd/system/lbd-backend.service.d
printf '[Service]\nNetworkNamespacePath=/run/netns/backend\n' >/etc/systemd/system/lbd-backend.service.d/namespace.conf
systemctl enable --now lbd-backend`

// tunnelConfig takes the hook and the two listen ports. The first goes to the
// backend's IPv4 address, and the second to its IPv6 address.
const tunnelConfig = `version: 1
node: {hook: %[1]s, maxFlows: 4096}
services:
  - {name: in4, listen: [10.0.0.100:%[2]d, "[fd00::100]:%[2]d"], pool: v4, forward: ipip}
  - {name: in6, listen: [10.0.0.100:%[3]d, "[fd00::100]:%[3]d"], pool: v6, forward: ipip}
pools:
  - {name: v4, health: {type: tcp, timeout: 1m, downAfter: 2m}, backends: [{address: 10.1.0.11:%[2]d}]}
  - {name: v6, health: {type: tcp, timeout: 1m, downAfter: 2m}, backends: [{address: "[fd00:1::11]:%[3]d"}]}
`

var tunnelWays = []struct {
	name, vip, port string
	// room is what the outer header leaves of 1500 bytes.
	room int
}{
	{"4in4", "10.0.0.100", "80", 1480},
	{"6in4", "fd00::100", "80", 1480},
	{"4in6", "10.0.0.100", "81", 1460},
	{"6in6", "fd00::100", "81", 1460},
}

type tunnelSite struct {
	guest
	router  *lab.Host
	wan     *lab.Segment
	clients int
}

func testIPIP(t *testing.T, g guest, far *lab.Segment) {
	s := &tunnelSite{guest: g, router: g.site.lab.Router("router"), wan: g.site.lab.Segment("wan")}
	g.site.lan.Join(s.router, "lan", "10.0.0.254/24", "fd00::254/64")
	far.Join(s.router, "far", "10.1.0.254/24", "fd00:1::254/64")
	s.wan.Join(s.router, "wan", "10.2.0.254/24", "fd00:2::254/64")

	for _, name := range []string{"lbd-backend", "lbd-backend.service"} {
		content, err := os.ReadFile("../../examples/backend/" + name)
		rig.Check(t, err)
		g.write(t, "/root/"+name, string(content))
	}
	g.write(t, "/root/nginx.conf", tunnelServerConfig)
	g.run(t, tunnelNetwork+tunnelBackend+tunnelServer)

	for _, hook := range []string{"xdp", "tc"} {
		t.Run(hook, func(t *testing.T) { s.testHook(t, hook) })
	}
}

func (s *tunnelSite) testHook(t *testing.T, hook string) {
	s.write(t, "/etc/lbd/lbd.yaml", fmt.Sprintf(tunnelConfig, hook, 80, 81))
	s.run(t, "systemctl start lbd")
	defer s.run(t, "systemctl stop lbd; lbd detach")
	s.expect(t, "ip link show eth1 | grep -c ' xdp ' || true", map[string]string{"xdp": "1", "tc": "0"}[hook])
	eventually.Succeeds(t, patience, func() error {
		_, err := s.try("test $(lbd status | grep -c -w ready) -ge 2")
		return err
	})

	var idle []*singleConnection
	for _, way := range tunnelWays {
		client := s.newClient(t)
		c := &singleConnection{from: client}
		defer c.CloseIdleConnections()
		idle = append(idle, c)
		t.Run(way.name, func(t *testing.T) {
			exchange(t, c, net.JoinHostPort(way.vip, way.port), 4<<20)
			if route := ip(t, client, "route get "+way.vip); !strings.Contains(route, fmt.Sprint("mtu ", way.room)) {
				t.Errorf("the client's route is %s; want an MTU of %d", route, way.room)
			}
		})
	}

	if hook == "tc" {
		t.Run("merged frames", func(t *testing.T) {
			const size = 1 << 20
			for i, way := range tunnelWays {
				address := net.JoinHostPort(way.vip, way.port)
				// The driver merges only those segments that it finds waiting together.
				eventually.Succeeds(t, patience, func() error {
					before := s.forwarded(t)
					file := upload(t, idle[i], address, size)
					packets := s.forwarded(t) - before
					download(t, idle[i], address, file)
					if packets >= size/1500 {
						return fmt.Errorf("%s: %d bytes went as %d packets", way.name, size, packets)
					}
					t.Logf("%s: %d bytes went as %d packets", way.name, size, packets)
					return nil
				})
			}
		})
	}

	// The router now has errors for lbd, and others that lbd must take to the backend.
	t.Run("less beyond the router", func(t *testing.T) {
		for _, backend := range []string{"10.1.0.11", "fd00:1::11"} {
			ip(t, s.router, "route add "+backend+" dev far mtu lock 1400")
			defer ip(t, s.router, "route del "+backend)
		}
		for i, way := range tunnelWays {
			client, _, _ := net.SplitHostPort(idle[i].conn.LocalAddr().String())
			ip(t, s.router, "route add "+client+" dev wan mtu lock 1300")
			exchange(t, idle[i], net.JoinHostPort(way.vip, way.port), 1<<18)
		}
	})

	t.Run("idle connections are reset", func(t *testing.T) {
		const count = "ip netns exec backend ss -n -t state established | grep -F -e 10.2.0. -e fd00:2: | wc -l"
		s.expect(t, count, "4")
		s.write(t, "/etc/lbd/lbd.yaml", fmt.Sprintf(tunnelConfig, hook, 82, 83))
		s.run(t, "systemctl reload lbd")
		for i, c := range idle {
			rig.Check(t, c.conn.SetDeadline(time.Now().Add(patience)))
			if _, err := c.conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("%s: the client read %v, want a reset", tunnelWays[i].name, err)
			}
		}
		eventually.Succeeds(t, patience, func() error {
			_, err := s.try("test $(" + count + ") = 0")
			return err
		})
	})
}

// newClient returns a host that has learned no MTU.
func (s *tunnelSite) newClient(t *testing.T) *lab.Host {
	t.Helper()
	s.clients++
	client := s.site.lab.Host(fmt.Sprint("client-", s.clients))
	s.wan.Join(client, "eth0", fmt.Sprintf("10.2.0.%d/24", s.clients), fmt.Sprintf("fd00:2::%d/64", s.clients))
	client.AddRoute("0.0.0.0/0", "10.2.0.254")
	client.AddRoute("::/0", "fd00:2::254")
	rig.Check(t, s.site.lab.Err())
	return client
}

// exchange uploads that many random bytes, and downloads them again.
func exchange(t *testing.T, c *singleConnection, address string, size int) {
	t.Helper()
	download(t, c, address, upload(t, c, address, size))
}

func upload(t *testing.T, c *singleConnection, address string, size int) []byte {
	t.Helper()
	file := make([]byte, size)
	for i := range file {
		file[i] = byte(rand.Uint32())
	}
	request(t, c, http.MethodPut, address, file)
	// A keep-alive would make up for a lost reset.
	rig.Check(t, c.conn.(*net.TCPConn).SetKeepAlive(false))
	return file
}

func download(t *testing.T, c *singleConnection, address string, want []byte) {
	t.Helper()
	header, got := request(t, c, http.MethodGet, address, nil)
	if !bytes.Equal(got, want) {
		t.Errorf("%d bytes came back, which are not the %d that went", len(got), len(want))
	}
	if own, _, _ := net.SplitHostPort(c.conn.LocalAddr().String()); header.Get("Client") != own {
		t.Errorf("the backend took %s for %s", own, header.Get("Client"))
	}
}

func request(t *testing.T, c *singleConnection, method, address string, body []byte) (http.Header, []byte) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, "http://"+address+"/file", bytes.NewReader(body))
	rig.Check(t, err)
	response, err := c.RoundTrip(r)
	rig.Check(t, err)
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	rig.Check(t, err)
	if response.StatusCode/100 != 2 {
		t.Fatalf("%s: %s", method, response.Status)
	}
	return response.Header, body
}

// forwarded is how many packets lbd has counted, with a merged frame as one.
func (s *tunnelSite) forwarded(t *testing.T) int {
	t.Helper()
	n, err := strconv.Atoi(s.run(t, `curl -s 127.0.0.1:9180/metrics | awk '/^lbd_l4_packets_total/ { n += $2 } END { print n }'`))
	rig.Check(t, err)
	return n
}

func ip(t *testing.T, host *lab.Host, arguments string) string {
	t.Helper()
	var output bytes.Buffer
	cmd := exec.Command("ip", strings.Fields(arguments)...)
	cmd.Stdout, cmd.Stderr = &output, &output
	process, err := host.Start(cmd)
	rig.Check(t, err)
	if err := process.Wait(); err != nil {
		t.Fatalf("%v: ip %s: %v\n%s", host, arguments, err, &output)
	}
	return output.String()
}
