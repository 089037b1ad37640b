package soak

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/rig"
)

// soakGauges are what must return to its starting level, or to within slack of it.
var soakGauges = []struct {
	name  string
	slack float64
}{
	// A scrape counts its own, whose number varies.
	{"go_goroutines", 3},
	{"process_open_fds", 0},
	// This is twice what the last collection found in use.
	{"go_memstats_next_gc_bytes", 5 << 20},
	{"process_resident_memory_bytes", 48 << 20},
	{"lbd_l4_flows", 0},
	{"lbd_l4_proxied_connections", 0},
	{"lbd_backend_connections", 0},
	{soakListedFlows, 0},
	{soakOpenRequests, 0},
	{soakPools, 0},
	{soakStaleSeries, 0},
}

// These gauges are not among lbd's metrics.
const (
	soakPools        = "pools in `lbd status`"
	soakStaleSeries  = "series of deleted objects"
	soakListedFlows  = "entries of `lbd flows`"
	soakOpenRequests = "open requests in `lbd status`"
)

type soakBaseline map[string]float64

// warmUp makes lbd allocate what it then keeps, and leaves it with no connection to a backend.
func (s *soak) warmUp() {
	s.T.Helper()
	s.startWorkers()
	// This request passes the rate limits, which creates their table, and is then refused for lack of a password.
	if _, err := rig.Fetch(s.Client, http.MethodGet, "http://"+net.JoinHostPort(rig.VIP, filtersPort)+filteredPrefix+"/once"); !strings.Contains(fmt.Sprint(err), "401") {
		s.T.Fatalf("a request with no password gives %v", err)
	}
	s.closeIdle()
}

// closeIdle has each backend close the connections that lbd keeps for later requests.
func (s *soak) closeIdle() {
	s.T.Helper()
	for _, process := range s.processes {
		rig.Check(s.T, process.Signal(soakCloseIdle))
	}
	for _, pod := range s.cluster.pods {
		pod.backend.closeIdle()
	}
	s.side.closeIdle()
}

// startWorkers gives each of lbd's L7 workers a connection, because a worker creates its epoll
// descriptor for its first one and then keeps it. lbd refuses the requests, so no backend sees them.
func (s *soak) startWorkers() {
	s.T.Helper()
	for range runtime.GOMAXPROCS(0) {
		conn, err := s.Client.Dial(s.T.Context(), "tcp", net.JoinHostPort(rig.VIP, rig.WebPort))
		rig.Check(s.T, err)
		_, writeErr := io.WriteString(conn, "no request\r\n\r\n")
		rig.Check(s.T, errors.Join(writeErr, conn.SetReadDeadline(time.Now().Add(rig.Patience))))
		_, err = io.ReadAll(conn)
		rig.Check(s.T, errors.Join(err, conn.Close()))
	}
}

// baseline returns the least of each gauge over some readings, since probes come and go,
// and the descriptors that were open throughout.
func (s *soak) baseline() (soakBaseline, soakDescriptors) {
	s.T.Helper()
	least, lasting := soakBaseline{}, s.descriptors()
	for _, gauge := range soakGauges {
		least[gauge.name] = math.Inf(1)
	}
	for round := range 10 {
		if round%2 == 0 {
			s.forceCollections()
		}
		now := s.reading()
		for name := range least {
			value, ok := now[name]
			if !ok {
				s.T.Fatalf("lbd does not report %s", name)
			}
			least[name] = min(least[name], value)
		}
	}
	lasting.keepOnly(s.descriptors())
	return least, lasting
}

// forceCollections makes lbd allocate enough small objects for about three garbage collections. Two empty
// each sync.Pool, and the third then measures only what lbd retains.
func (s *soak) forceCollections() {
	s.T.Helper()
	conn, err := s.Node.Dial(s.T.Context(), "tcp", s.Config.Metrics)
	rig.Check(s.T, err)
	defer conn.Close()
	request := "GET /livez HTTP/1.1\r\nHost: lbd\r\nPadding: " + strings.Repeat("x", 32<<10) + "\r\n\r\n"
	for answers, i := bufio.NewReader(conn), 0; i < 200; i++ {
		_, err := io.WriteString(conn, request)
		rig.Check(s.T, err)
		response, err := http.ReadResponse(answers, nil)
		rig.Check(s.T, err)
		rig.Check(s.T, response.Body.Close())
	}
}

// reading adds up the series of each metric, such that a negative one hides no other.
func (s *soak) reading() soakBaseline {
	s.T.Helper()
	now := soakBaseline{soakListedFlows: s.listedFlows(), soakOpenRequests: s.openRequests(), soakPools: float64(len(s.Status().Pools)), soakStaleSeries: 0}
	page, err := s.Get("/metrics")
	rig.Check(s.T, err)
	for line := range strings.Lines(page) {
		if fields := strings.Fields(line); fields[0] != "#" {
			name, _, _ := strings.Cut(fields[0], "{")
			value, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			rig.Check(s.T, err)
			now[name] += math.Abs(value)
			if strings.Contains(strings.ReplaceAll(line, s.cluster.release.String()+":", ""), releasePrefix) {
				now[soakStaleSeries]++
			}
		}
	}
	return now
}

func (s *soak) listedFlows() (n float64) {
	s.T.Helper()
	for _, err := range s.admin.Flows(s.T.Context(), "") {
		rig.Check(s.T, err)
		n++
	}
	return n
}

func (s *soak) openRequests() (n float64) {
	s.T.Helper()
	for _, pool := range s.Status().Pools {
		for _, b := range pool.Backends {
			n += math.Abs(float64(b.Requests))
		}
	}
	return n
}

// awaitBaseline waits, after the load has ended, until the gauges and the descriptors are back at their
// starting levels.
func (s *soak) awaitBaseline(start soakBaseline, first soakDescriptors) {
	s.T.Helper()
	// lbd keeps an unused connection to a backend for so long. A short run cannot wait.
	const unusedFor = 90 * time.Second
	waits := *soakLength >= 5*time.Minute
	deadline := time.Now().Add(rig.Patience)
	if waits {
		deadline = deadline.Add(unusedFor)
	}
	for ; ; time.Sleep(time.Second) {
		if !waits {
			s.closeIdle()
		}
		end, lasting := s.baseline()
		var err error
		for _, gauge := range soakGauges {
			if end[gauge.name] > start[gauge.name]+gauge.slack {
				err = errors.Join(err, fmt.Errorf("a leak: %s rose by %.0f", gauge.name, end[gauge.name]-start[gauge.name]))
			}
		}
		if err != nil && time.Now().Before(deadline) {
			continue
		}
		for _, gauge := range soakGauges {
			s.T.Logf("%-30s %9.0f at the start, %9.0f at the end", gauge.name, start[gauge.name], end[gauge.name])
		}
		if err != nil {
			s.T.Errorf("%v\nlasting descriptors that lbd did not have at the start: %q", err, lasting.beyond(first))
		}
		return
	}
}
