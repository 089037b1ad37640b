package upgrade

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lbd/lbd/test/internal/rig"
)

// underLoad runs action while clients send POSTs, which may not be retried, and call /readyz. The POSTs
// use both tiers and the node itself, both protocols, and both kept and new connections. It fails if any
// request does.
func underLoad(u *rig.UpgradeRig, action func()) {
	u.T.Helper()
	var requests []func() error
	for _, from := range []string{rig.ClientIP, rig.L4ClientIP, rig.NodeIP} {
		for _, kind := range []struct{ http1, fresh bool }{{true, true}, {true, false}, {false, false}} {
			requests = append(requests, poster(u, from, kind.http1, kind.fresh))
		}
	}
	requests = append(requests, func() error {
		_, err := u.Get("/readyz")
		return err
	})

	stopped, stop := context.WithCancel(u.T.Context())
	workers, ctx := errgroup.WithContext(stopped)
	counts := make([]atomic.Int64, len(requests))
	defer func() {
		stop()
		rig.Check(u.T, workers.Wait())
		var total int64
		for i := range counts {
			total += counts[i].Load()
		}
		u.T.Logf("%d requests, of which none failed", total)
	}()
	for i, request := range requests {
		workers.Go(func() error {
			for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
				if err := request(); err != nil {
					return fmt.Errorf("caller %d: %w", i, err)
				}
				counts[i].Add(1)
			}
			return nil
		})
	}
	awaitRounds := func() {
		for i := range counts {
			for goal := counts[i].Load() + 3; counts[i].Load() < goal && ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
		}
	}
	awaitRounds()
	action()
	awaitRounds()
}

func poster(u *rig.UpgradeRig, from string, http1, fresh bool) func() error {
	host := u.Client
	if from == rig.NodeIP {
		host = u.Node
	}
	transport := &http.Transport{Protocols: new(http.Protocols), DisableKeepAlives: fresh}
	transport.Protocols.SetHTTP1(http1)
	transport.Protocols.SetUnencryptedHTTP2(!http1)
	transport.DialContext = func(ctx context.Context, network, address string) (conn net.Conn, _ error) {
		dialer := net.Dialer{Timeout: rig.ReplyTimeout, LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
		err := host.Do(func() (err error) {
			conn, err = dialer.DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	u.T.Cleanup(transport.CloseIdleConnections)
	client := &http.Client{Transport: transport, Timeout: rig.ReplyTimeout}
	return func() error {
		const body = "a body"
		// Go sends a POST again only if it knows that the first was not processed.
		response, err := client.Post("http://"+net.JoinHostPort(rig.VIP, rig.WebPort), "text/plain", strings.NewReader(body))
		if err != nil {
			return err
		}
		defer response.Body.Close()
		echoed, err := io.ReadAll(response.Body)
		atL7 := response.Header.Get(rig.ClientHeader) != ""
		if err != nil || string(echoed) != body || atL7 != (from == rig.ClientIP) {
			return errors.Join(fmt.Errorf("%s got %s and %q; at L7: %v", from, response.Status, echoed, atL7), err)
		}
		return nil
	}
}

// openStreams returns requests that stay open, as watches do: two in each tier.
// hangUp closes the connections of those at L7.
func openStreams(u *rig.UpgradeRig) (atL4, atL7 rig.Streams, hangUp func()) {
	u.T.Helper()
	var conns []*rig.WebConn
	for i, http1 := range []bool{false, true} {
		conns = append(conns, u.Connect(rig.WebOptions{HTTP1: http1, From: rig.ClientIP}))
		atL4 = append(atL4, u.Connect(rig.WebOptions{HTTP1: http1, From: rig.L4ClientIP}).OpenStream(u.T))
		atL7 = append(atL7, conns[i].OpenStream(u.T))
	}
	return atL4, atL7, func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
}
