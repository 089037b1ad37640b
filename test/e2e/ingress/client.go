package ingress

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

// transport connects to the VIP, whatever a request's host.
func (g *ingressRig) transport(http1 bool) *http.Transport {
	transport := &http.Transport{
		Protocols: new(http.Protocols), MaxIdleConnsPerHost: 16,
		TLSClientConfig: &tls.Config{RootCAs: g.plane.CA.Roots()},
	}
	transport.Protocols.SetHTTP1(http1)
	transport.Protocols.SetHTTP2(!http1)
	transport.Protocols.SetUnencryptedHTTP2(!http1)
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if strings.HasSuffix(address, ":"+tlsPort) {
			return g.Client.Dial(ctx, network, net.JoinHostPort(rig.VIP, tlsPort))
		}
		return g.Client.Dial(ctx, network, net.JoinHostPort(rig.VIP, rig.WebPort))
	}
	g.T.Cleanup(transport.CloseIdleConnections)
	return transport
}

// outcome is the result of a request.
type outcome struct {
	// by is the pod that answered, or else the status that lbd gave.
	by     string
	header http.Header
}

// send makes a request with headers such as "Cookie: a=b". A POST, which nobody
// may send twice, has to come back with its body.
func send(via *http.Transport, method, url string, headers ...string) (outcome, error) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	var body string
	if method == http.MethodPost {
		body = "a body"
	}
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return outcome{}, err
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Add(name, value)
	}
	response, err := via.RoundTrip(request)
	if err != nil {
		return outcome{}, fmt.Errorf("%s %s: %w", method, url, err)
	}
	defer response.Body.Close()
	echoed, err := io.ReadAll(response.Body)
	if err != nil || method == http.MethodPost && string(echoed) != body {
		return outcome{}, errors.Join(fmt.Errorf("%s %s: %s: %q", method, url, response.Status, echoed), err)
	}
	return outcome{cmp.Or(response.Header.Get(rig.BackendHeader), strconv.Itoa(response.StatusCode)), response.Header}, nil
}

func (g *ingressRig) visit(url string, headers ...string) outcome {
	g.T.Helper()
	got, err := send(g.web, http.MethodGet, url, headers...)
	rig.Check(g.T, err)
	return got
}

// goesTo checks that one request is answered by a pod, or by lbd with a status.
func (g *ingressRig) goesTo(url, want string, headers ...string) error {
	got, err := send(g.web, http.MethodGet, url, headers...)
	if err == nil && got.by != want {
		err = fmt.Errorf("%s with the headers %q got %s, want %s", url, headers, got.by, want)
	}
	return err
}

// expect checks where requests go. It sends 20, so that a random split cannot pass by chance.
func (g *ingressRig) expect(url, want string, headers ...string) {
	g.T.Helper()
	for range 20 {
		if err := g.goesTo(url, want, headers...); err != nil {
			g.T.Error(err)
			return
		}
	}
}

func (g *ingressRig) await(url, want string) {
	g.T.Helper()
	eventually.Succeeds(g.T, rig.Patience, func() error { return g.goesTo(url, want) })
}

// tally makes n requests, several at a time, and counts them by who answered.
func (g *ingressRig) tally(n int, method, url string) map[string]int {
	g.T.Helper()
	var (
		mu      sync.Mutex
		counts  = map[string]int{}
		workers errgroup.Group
	)
	workers.SetLimit(8)
	for range n {
		workers.Go(func() error {
			got, err := send(g.web, method, url)
			mu.Lock()
			defer mu.Unlock()
			counts[got.by]++
			return err
		})
	}
	rig.Check(g.T, workers.Wait())
	return counts
}

// expectShare checks the chance that a request goes to a pod. It allows six
// standard deviations either way, which a fair draw exceeds less than once in
// 10^8 times for chances from 0.1 to 0.9. Chances of 0 and 1 allow nothing.
func (g *ingressRig) expectShare(url, pod string, chance float64) {
	g.T.Helper()
	const n = 2000
	got, mean, slack := g.tally(n, http.MethodPost, url)[pod], n*chance, 6*math.Sqrt(n*chance*(1-chance))
	report := g.T.Logf
	if math.Abs(float64(got)-mean) > slack {
		report = g.T.Errorf
	}
	report("%s took %d of %d requests to %s, want %.0f ± %.0f", pod, got, n, url, mean, slack)
}

// underLoad runs action while POSTs flow to each URL by both protocols, and fails if any does.
func (g *ingressRig) underLoad(action func(), urls ...string) {
	g.T.Helper()
	var (
		workers errgroup.Group
		total   atomic.Int64
		begun   sync.WaitGroup
	)
	ctx, stop := context.WithCancel(g.T.Context())
	defer func() {
		stop()
		if err := workers.Wait(); err != nil {
			g.T.Errorf("a request failed: %v", err)
		}
		g.T.Logf("meanwhile %d requests succeeded", total.Load())
	}()
	for _, url := range urls {
		for _, http1 := range []bool{true, false, true, false} {
			via := g.transport(http1)
			begun.Add(1)
			hasBegun := sync.OnceFunc(begun.Done)
			workers.Go(func() error {
				defer via.CloseIdleConnections()
				// The last request starts after the action has ended.
				for last := false; !last; time.Sleep(5 * time.Millisecond) {
					last = ctx.Err() != nil
					_, err := send(via, http.MethodPost, url)
					hasBegun()
					if err != nil {
						return err
					}
					total.Add(1)
				}
				return nil
			})
		}
	}
	begun.Wait()
	action()
}
