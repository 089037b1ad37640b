package main

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/lbd/lbd/test/internal/pki"
)

const (
	// handshakers is how many clients do one full handshake after another.
	handshakers = 500
	// established is how many others have a connection open. One of them sends a request every requestGap.
	established = 16
	requestGap  = 5 * time.Millisecond
	// requestsPerProbe is how many of -requests stand for one such request.
	requestsPerProbe = 100
)

// useRSA gives the proxies that start from now on a certificate with a key of 2,048 bits.
func (s *site) useRSA() (err error) {
	c := &pki.Certificate{}
	if c.CertPEM, c.KeyPEM, err = certutil.GenerateSelfSignedCertKey(host, nil, nil); err != nil {
		return err
	}
	var keyErr error
	c.CertFile, err = s.write("rsa.crt", c.CertPEM)
	c.KeyFile, keyErr = s.write("rsa.key", c.KeyPEM)
	s.certificate = c
	return errors.Join(err, keyErr)
}

// unverified returns a TLS config with one fixed key exchange and no verification, which saves the
// client's CPU.
func unverified(p protocol) *tls.Config {
	return &tls.Config{InsecureSkipVerify: true, NextProtos: []string{p.id()}, CurvePreferences: []tls.CurveID{tls.X25519}}
}

// measureHandshakes finds the latency of established clients while others keep a proxy busy with handshakes.
func (s *site) measureHandshakes(w workload, running []*proxy) (r result, err error) {
	r = result{workload: w, top: map[subject]float64{}}
	r.samples, err = s.interleave(running, func(px *proxy, usual int) (time.Duration, error) {
		url, requests := fmt.Sprintf("https://%s/%s", px.address, small.name), max(usual/requestsPerProbe, 1)
		clients := make([]*http.Transport, established)
		for i := range clients {
			clients[i] = &http.Transport{TLSClientConfig: unverified(h2), ForceAttemptHTTP2: true}
			defer clients[i].CloseIdleConnections()
			if err := fetch(clients[i], url); err != nil {
				return 0, err
			}
		}
		stop, err := s.startHandshakers(px)
		if err != nil {
			return 0, err
		}
		latency, err := probe(clients, url, requests)
		rate, stopErr := stop()
		r.top[px.subject] = max(r.top[px.subject], rate)
		return latency, errors.Join(err, stopErr, px.account(established+requests))
	})
	return r, err
}

// probe returns the 99th percentile of the latencies, each from when its request fell due.
func probe(clients []*http.Transport, url string, requests int) (time.Duration, error) {
	latencies, failures := make([]time.Duration, requests), make([]error, requests)
	var open sync.WaitGroup
	err := tick(requestGap, requests, func(n int, due time.Time) {
		open.Go(func() {
			failures[n] = fetch(clients[n%len(clients)], url)
			latencies[n] = time.Since(due)
		})
	})
	open.Wait()
	slices.Sort(latencies)
	return latencies[requests*99/100], errors.Join(append(failures, err)...)
}

func fetch(through *http.Transport, url string) error {
	response, err := (&http.Client{Transport: through, Timeout: patience}).Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return checkSmall(response)
}

// startHandshakers returns once they are under way. They have a process of their own, so that they do
// not delay the established clients. stop returns their handshakes a second.
func (s *site) startHandshakers(px *proxy) (stop func() (float64, error), err error) {
	cmd := s.otherCPUs.Command(self(handshakerRole, px.address.String())...)
	cmd.Stderr = os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(out)
	lines.Scan()
	return func() (float64, error) {
		closeErr := in.Close()
		lines.Scan()
		rate, err := strconv.ParseFloat(lines.Text(), 64)
		return rate, errors.Join(closeErr, cmd.Wait(), err)
	}, nil
}

// runHandshakers prints a line once each client has connected, and the rate when its input ends. Each
// client finishes its last handshake, so that none is left to slow the next sample.
func runHandshakers(address string) error {
	var (
		stopped           atomic.Bool
		done              atomic.Int64
		connected, active sync.WaitGroup
	)
	failures, began := make([]error, handshakers), time.Now()
	connected.Add(handshakers)
	for i := range handshakers {
		active.Go(func() {
			announce := sync.OnceFunc(connected.Done)
			defer announce()
			for !stopped.Load() && failures[i] == nil {
				failures[i] = shakeHands(address, announce)
				done.Add(1)
			}
		})
	}
	connected.Wait()
	fmt.Println("under way")
	_, err := io.Copy(io.Discard, os.Stdin)
	stopped.Store(true)
	active.Wait()
	fmt.Println(float64(done.Load()) / time.Since(began).Seconds())
	return errors.Join(append(failures, err)...)
}

func shakeHands(address string, onConnect func()) error {
	conn, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	onConnect()
	// A reset leaves no port in TIME-WAIT.
	return errors.Join(conn.(*net.TCPConn).SetLinger(0), conn.SetDeadline(time.Now().Add(patience)), tls.Client(conn, unverified(h2)).Handshake())
}
