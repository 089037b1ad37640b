package test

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
)

// transport connects to the VIP, whatever a request's host.
func (g *ingressRig) transport(http1 bool) *http.Transport {
	transport := &http.Transport{
		Protocols: new(http.Protocols), MaxIdleConnsPerHost: 16,
		TLSClientConfig: &tls.Config{RootCAs: g.cluster.CA.Roots()},
	}
	transport.Protocols.SetHTTP1(http1)
	transport.Protocols.SetHTTP2(!http1)
	transport.Protocols.SetUnencryptedHTTP2(!http1)
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if strings.HasSuffix(address, ":"+tlsPort) {
			return g.client.Dial(ctx, network, net.JoinHostPort(vip, tlsPort))
		}
		return g.client.Dial(ctx, network, net.JoinHostPort(vip, webPort))
	}
	g.t.Cleanup(transport.CloseIdleConnections)
	return transport
}

// outcome is what came of a request.
type outcome struct {
	// by is the pod that answered, or else the status that lbd gave.
	by     string
	header http.Header
}

// send makes a request with headers such as "Cookie: a=b". A POST, which nobody
// may send twice, has to come back with its body.
func send(via *http.Transport, method, url string, headers ...string) (outcome, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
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
	return outcome{cmp.Or(response.Header.Get(backendHeader), strconv.Itoa(response.StatusCode)), response.Header}, nil
}

func (g *ingressRig) visit(url string, headers ...string) outcome {
	g.t.Helper()
	got, err := send(g.web, http.MethodGet, url, headers...)
	check(g.t, err)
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

// expect asks often enough to tell a rule from the toss of a coin.
func (g *ingressRig) expect(url, want string, headers ...string) {
	g.t.Helper()
	for range 20 {
		if err := g.goesTo(url, want, headers...); err != nil {
			g.t.Error(err)
			return
		}
	}
}

func (g *ingressRig) await(url, want string) {
	g.t.Helper()
	eventually.Succeeds(g.t, patience, func() error { return g.goesTo(url, want) })
}

// tally makes n requests, several at a time, and counts them by who answered.
func (g *ingressRig) tally(n int, method, url string) map[string]int {
	g.t.Helper()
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
	check(g.t, workers.Wait())
	return counts
}

// expectShare checks the chance that a request goes to a pod. It allows six
// standard deviations either way, which a fair draw exceeds less than once in
// 10^8 times for chances from 0.1 to 0.9. Chances of 0 and 1 allow nothing.
func (g *ingressRig) expectShare(url, pod string, chance float64) {
	g.t.Helper()
	const n = 2000
	got, mean, slack := g.tally(n, http.MethodPost, url)[pod], n*chance, 6*math.Sqrt(n*chance*(1-chance))
	report := g.t.Logf
	if math.Abs(float64(got)-mean) > slack {
		report = g.t.Errorf
	}
	report("%s took %d of %d requests to %s, want %.0f ± %.0f", pod, got, n, url, mean, slack)
}

// amidLoad runs action while POSTs flow to each URL by both protocols, and fails if any does.
func (g *ingressRig) amidLoad(action func(), urls ...string) {
	g.t.Helper()
	var (
		workers errgroup.Group
		total   atomic.Int64
		begun   sync.WaitGroup
	)
	ctx, stop := context.WithCancel(g.t.Context())
	defer func() {
		stop()
		if err := workers.Wait(); err != nil {
			g.t.Errorf("a request failed: %v", err)
		}
		g.t.Logf("meanwhile %d requests succeeded", total.Load())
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
