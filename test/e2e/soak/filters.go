package soak

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"

	"github.com/lbd/lbd/test/internal/rig"
)

// The auth service and the mirror's target share a host, which gets no faults.
const (
	sideIP      = "10.0.0.40"
	sideAddress = sideIP + ":" + rig.WebPort
	authPool    = "  - {name: auth, backends: [{name: auth, address: " + sideAddress + "}]}\n"
)

const (
	usersFile            = "users.htpasswd"
	soakUser, soakSecret = "ann", "one"
	// soakUsers has the SHA-1 of soakSecret. lbd checks it on another goroutine, as it does slower hashes.
	soakUsers = soakUser + ":{SHA}/gW83NxJKAEngaXxoqd8u1OY4QY=\n"

	// userHeader is what the auth service adds to a request, and tenantHeader the key of a limit that admits hardly any.
	userHeader, tenantHeader = "Soak-User", "Soak-Tenant"
	// filteredPrefix begins the paths that clients ask for. A rewrite takes it off.
	filteredPrefix = "/app"
)

// filtersService returns a service whose requests pass each kind of filter that holds state, waits, or acts on a body.
// The connection limit is about twice what the clients can have open, so it would soon refuse them if it leaked.
func (c soakSettings) filtersService() string {
	return fmt.Sprintf(`  - name: filters
    listen: %[1]q
    l7:
      routes:
        - pathPattern: ^%[2]s(/retry)$
          pool: h2
          canary: {pool: http1, weight: %[3]d}
          retry: {attempts: %[4]d}
          filters: &filters
            - sourceRanges: {allow: [%[5]s]}
            - cors: {allowOrigins: ["*"]}
            - bodyLimit: {maxBytes: %[6]d}
            - rateLimit: {perSecond: 10000}
            - rateLimit: {perMinute: 1, burstMultiplier: 0, zone: tenants, key: $http_soak_tenant}
            - connectionLimit: {max: 64, zone: all}
            - basicAuth: {usersFile: %[7]s}
            - externalAuth: {url: "http://auth/auth$is_args$args", pool: auth, responseHeaders: [%[8]s]}
            - requestMirror: {url: "http://%[9]s/mirror$is_args$args"}
            - templateRewrite: {target: $1}
            - proxyHeaders: {}
            - requestID: {}
            - bandwidthLimit: {bytesPerSecond: 100000}
            - responseHeaderModifier: {set: [{name: Cache-Control, value: no-store}]}
        - pathPattern: ^%[2]s(/once)$
          split: [{pool: h2, weight: 50}, {pool: http1, weight: %[3]d}]
          sessionPersistence: {}
          requestBuffering: {}
          filters: *filters
`, net.JoinHostPort(rig.VIP, filtersPort), filteredPrefix, c.canary, soakAttempts, rig.ClientIP, soakLargestBody, usersFile, userHeader, sideAddress)
}

// soakDenial is the status with which a filter is to refuse a request, or zero.
type soakDenial int

const (
	wrongPassword soakDenial = http.StatusUnauthorized
	// forbidden asks the auth service for a refusal.
	forbidden soakDenial = http.StatusForbidden
	// overRate is refused unless it is the first of its minute in a process.
	overRate soakDenial = http.StatusTooManyRequests
)

var soakDenials = []soakDenial{wrongPassword, forbidden, overRate}

// addCredentials gives a request the headers that its filters decide by.
func (q *soakRequest) addCredentials(request *http.Request) {
	request.SetBasicAuth(soakUser, soakSecret)
	switch q.denial {
	case wrongPassword:
		request.SetBasicAuth(soakUser, "two")
	case overRate:
		request.Header.Set(tenantHeader, "busy")
	case forbidden:
	}
}

// sideServer is the auth service and the mirror's target. It runs in the test's process.
type sideServer struct {
	server *http.Server

	mu            sync.Mutex
	asked, copied map[soakID]int
	// faults holds what was wrong with the requests that it got.
	faults []error
}

func (s *soak) startSideServer() *sideServer {
	s.T.Helper()
	listener, err := s.cluster.Join(s.Lab.Host("side"), sideIP).Host.Listen("tcp", sideAddress)
	rig.Check(s.T, err)
	side := &sideServer{asked: map[soakID]int{}, copied: map[soakID]int{}}
	side.server = &http.Server{Handler: side}
	go func() { _ = side.server.Serve(listener) }() // It ends with Close.
	s.T.Cleanup(func() { side.server.Close() })
	return side
}

func (s *sideServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, err := parseSoakID(r.Header.Get(soakIDHeader))
	upload, _ := strconv.Atoi(r.URL.Query().Get("upload"))
	body, readErr := io.ReadAll(r.Body)

	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case readErr != nil: // lbd has stopped.
	case err != nil:
		s.faults = append(s.faults, fmt.Errorf("%s has no id: %w", r.URL, err))
	case r.URL.Path == "/auth":
		s.asked[id]++
		w.Header().Set(userHeader, strconv.Itoa(int(id)))
		if r.URL.Query().Get("denial") == fmt.Sprint(forbidden) {
			w.WriteHeader(http.StatusForbidden)
		}
	case bytes.Equal(body, id.text(upload)):
		s.copied[id]++
	default:
		s.faults = append(s.faults, fmt.Errorf("the copy of request %d has another body, of %d bytes", int(id), len(body)))
	}
}

func (s *sideServer) closeIdle() {
	s.server.SetKeepAlivesEnabled(false)
	s.server.SetKeepAlivesEnabled(true)
}

// judge returns an error if a request has passed a guard that it should not have, or was asked about or copied twice.
func (s *sideServer) judge(q *soakRequest, trace soakTrace) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	asked, copied := s.asked[q.id], s.copied[q.id]
	switch {
	case q.denied && len(trace)+copied > 0:
		return errors.New("was refused by a filter, and yet went on")
	case len(trace) > 0 && asked == 0:
		return errors.New("reached a backend, though the auth service was not asked")
	case asked > 1 || copied > 1:
		return fmt.Errorf("went to the auth service %d times, and to the mirror %d times", asked, copied)
	}
	return nil
}

// judgeAll checks that each guard has refused some request, and that the mirror has the rest. lbd may drop the copies that are
// under way when a process ends.
func (s *sideServer) judgeAll(requests []*soakRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	denied, served, missed := map[soakDenial]bool{}, 0, 0
	for _, q := range requests {
		switch {
		case q.denied:
			denied[q.denial] = true
		case q.path.kind == soakFiltered && q.err == nil:
			if served++; s.copied[q.id] == 0 {
				missed++
			}
		}
	}
	err := errors.Join(s.faults...)
	if len(denied) < len(soakDenials) {
		err = errors.Join(err, fmt.Errorf("filters gave only the statuses %v, so the run proves too little", denied))
	}
	if missed > served/100 {
		err = errors.Join(err, fmt.Errorf("the mirror got no copy of %d of %d requests", missed, served))
	}
	return err
}
