package l7_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l7"
	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

const (
	pods      = "/api/v1/pods?watch=1&allowWatchBookmarks=true"
	quietPods = pods + "&quiet=1"
	rawPods   = "/api/v1/pods?watch=1"
	widgets   = "/apis/example.com/v1/widgets?watch=1&allowWatchBookmarks=true"

	eventInterval = 50 * time.Millisecond
	// settledAge is a little over the age from which a watch is moved by choice.
	settledAge = 5*time.Second + 2*eventInterval
)

// eventSource sends numbered events, and always stops in the middle of one.
func eventSource(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Audit-Id", "1")
	w.Header().Set("Content-Type", "application/json")
	version, _ := strconv.Atoi(r.FormValue("resourceVersion"))
	for rest := ""; r.Context().Err() == nil && r.Form.Has("watch"); time.Sleep(eventInterval) {
		if version++; !r.Form.Has("quiet") {
			fmt.Fprintf(w, `%s{"type":"MODIFIED","object":{"metadata":{"resourceVersion":"%d"}`, rest, version)
		}
		rest = "}}\n"
		_ = http.NewResponseController(w).Flush()
	}
	_, _ = io.WriteString(w, "{}")
}

// watchingRig has three event sources, of which the first takes work.
func watchingRig(t *testing.T, front, back wire, options ...option) *rig {
	pool := back.pool("p", back.serve(t, eventSource), back.serve(t, eventSource), back.serve(t, eventSource))
	pool.Backends[1].Weight, pool.Backends[2].Weight = 0, 0
	return start(t, front, pool, options...)
}

func movingWatches(r *rig) { r.service.MoveWatches = true }

func (r *rig) weigh(weights ...uint32) {
	for i, weight := range weights {
		r.pools[0].Backends[i].Weight = weight
	}
	r.apply()
}

func openWatches(b l7.BackendStats) int { return b.Watches }

func (r *rig) awaitLoads(t *testing.T, figure func(l7.BackendStats) int, want string) {
	t.Helper()
	eventually.True(t, frametest.Patience, "the loads are "+want, func() bool { return r.loads(figure) == want })
}

func (r *rig) watchMoves(reason l7.GoAwayReason) int {
	all := r.Stats().WatchMoves
	return int(all[slices.IndexFunc(all, func(m l7.WatchMoveStats) bool { return m.Reason == reason })].Count)
}

// inform keeps n watches open until the test ends, and fails it on any gap or unclean
// end. It returns how many have been opened again.
func (r *rig) inform(t *testing.T, n int, target string) *atomic.Int64 {
	client, resumed, all := r.client, new(atomic.Int64), new(sync.WaitGroup)
	t.Cleanup(all.Wait)
	for range n {
		opened := make(chan struct{})
		open := sync.OnceFunc(func() { close(opened) })
		all.Go(func() {
			defer open()
			for version := 1; t.Context().Err() == nil; resumed.Add(1) {
				request := r.request(http.MethodGet, fmt.Sprint(target, "&resourceVersion=", version), nil)
				if err := watchOnce(client, request.WithContext(t.Context()), &version, open); err != nil && t.Context().Err() == nil {
					t.Errorf("%s, after version %d: %v", target, version, err)
					return
				}
			}
		})
		<-opened
	}
	return resumed
}

func watchOnce(client *http.Client, request *http.Request, version *int, opened func()) error {
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	opened()
	for events := json.NewDecoder(response.Body); ; *version++ {
		var event struct {
			Object struct {
				Metadata struct{ ResourceVersion string }
			}
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if got := event.Object.Metadata.ResourceVersion; err != nil || got != strconv.Itoa(*version+1) {
			return errors.Join(err, fmt.Errorf("got version %q", got))
		}
	}
}

// sideBySide runs subtests that mostly wait all at once, which t.Parallel would not.
func sideBySide(t *testing.T, tests map[string]func(*testing.T)) {
	t.Parallel()
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

// severalRounds lets any move that is going to happen, happen.
const severalRounds = 1600 * time.Millisecond

func TestMovingWatches(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"are levelled, h2":        func(t *testing.T) { watchesAreLevelled(t, h2, h2) },
		"are levelled, h1":        func(t *testing.T) { watchesAreLevelled(t, h1, h1) },
		"only if they can resume": onlyResumableWatchesAreLevelled,
		"of a custom resource":    customWatchesWaitForTheirCache,
		"off a leaving backend":   watchesLeaveOnlyALeavingBackend,
		"off a lost backend":      watchesOutliveTheirBackend,
		"on request":              watchesAreLevelledOnRequest,
		"of pinned clients":       pinnedWatchesStay,
		"and with them":           pinnedWatchesFollowTheirClientsOnRequest,
	})
}

func watchesAreLevelled(t *testing.T, front, back wire) {
	r := watchingRig(t, front, back, movingWatches)
	resumed := r.inform(t, 12, pods)
	r.weigh(1, 1, 1)
	r.awaitLoads(t, openWatches, "[4 4 4]")
	time.Sleep(severalRounds)
	equal(t, "moves", r.watchMoves(l7.GoAwayRebalance), 8)
	equal(t, "watches resumed", resumed.Load(), 8)
}

func onlyResumableWatchesAreLevelled(t *testing.T) {
	r := watchingRig(t, h2, h2, movingWatches)
	quiet, raw := r.inform(t, 4, quietPods), r.inform(t, 4, rawPods)
	r.inform(t, 2, pods)
	r.weigh(1, 1)
	r.awaitLoads(t, openWatches, "[8 2 0]")
	time.Sleep(severalRounds)
	equal(t, "other watches resumed", quiet.Load()+raw.Load(), 0)
}

func customWatchesWaitForTheirCache(t *testing.T) {
	r := watchingRig(t, h2, h2, movingWatches)
	resumed := r.inform(t, 5, widgets)
	r.inform(t, 1, pods)
	r.weigh(1, 1)
	r.awaitLoads(t, openWatches, "[5 1 0]")
	time.Sleep(severalRounds)
	equal(t, "watches resumed before the other backend served the resource", resumed.Load(), 0)
	r.tally(4, "/apis/example.com/v1/namespaces/a/widgets/one")
	r.awaitLoads(t, openWatches, "[3 3 0]")
}

func watchesLeaveOnlyALeavingBackend(t *testing.T) {
	r := watchingRig(t, h2, h2, movingWatches)
	for _, target := range []string{pods, quietPods, rawPods} {
		r.inform(t, 4, target)
	}
	r.weigh(0, 1, 1)
	time.Sleep(2*time.Second + severalRounds)
	equal(t, "watches while it only fails its probes", r.loads(openWatches), "[12 0 0]")

	r.pools[0].Backends[0].Leaving = true
	r.weigh(0, 0, 0)
	time.Sleep(severalRounds)
	equal(t, "watches while there is nowhere to go", r.loads(openWatches), "[12 0 0]")

	began := time.Now()
	r.weigh(0, 1, 0)
	r.awaitLoads(t, openWatches, "[0 12 0]")
	if took := time.Since(began); took < time.Second {
		t.Errorf("all moved within %v, and so were not paced", took)
	}
	r.pools[0].Backends = r.pools[0].Backends[2:]
	r.weigh(1)
	r.awaitLoads(t, openWatches, "[12]")
	equal(t, "moves", r.watchMoves(l7.GoAwayDrain), 24)
}

func watchesOutliveTheirBackend(t *testing.T) {
	backend := frametest.Listen(t)
	r := start(t, h2, h2.pool("p", backend.Address), movingWatches)
	client, resuming := r.caller(), pods+"&resourceVersion=1"
	informer, cut, kubectl := client.send(resuming), client.send(resuming), client.send(rawPods)
	server := backend.Peer()
	for _, id := range []uint32{informer, cut, kubectl} {
		server.Message(id)
		server.Head(id, false, ":status", "200", "content-type", "application/json")
		client.Want(http2.FrameHeaders, id)
	}
	server.Body(cut, false, []byte(`{"type":"ADDED",`))
	client.Want(http2.FrameData, cut)
	time.Sleep(settledAge)

	server.Conn.Close()
	for range 3 {
		f := client.Next()
		equal(t, "a clean end of "+f.String(), f.Type == http2.FrameData && f.End, f.Stream == informer)
	}
}

func watchesAreLevelledOnRequest(t *testing.T) {
	r := watchingRig(t, h2, h2)
	r.inform(t, 20, pods)
	r.weigh(1, 1)
	time.Sleep(settledAge) // so that a second call has more to choose from
	want := []l7.Moves{{Pool: "p", From: r.pools[0].Backends[0].Address, Watches: 9}}
	eventually.True(t, frametest.Patience, "nine can move", func() bool { return slices.Equal(r.Rebalance("web", l7.RebalanceOptions{DryRun: true}), want) })
	equal(t, "watches before", r.loads(openWatches), "[20 0 0]")
	equal(t, "moves for another service", len(r.Rebalance("other", l7.RebalanceOptions{})), 0)
	equal(t, "moves", fmt.Sprint(r.Rebalance("web", l7.RebalanceOptions{})), fmt.Sprint(want))
	equal(t, "moves at a second call", len(r.Rebalance("web", l7.RebalanceOptions{})), 0)
	r.awaitLoads(t, openWatches, "[11 9 0]")
}

func pinnedWatchesStay(t *testing.T) {
	r := watchingRig(t, h2, h2, movingWatches, perConnection)
	resumed := r.inform(t, 4, pods)
	r.weigh(1, 1)
	time.Sleep(settledAge + severalRounds)
	equal(t, "watches that were moved, only to come back", resumed.Load(), 0)
}

func pinnedWatchesFollowTheirClientsOnRequest(t *testing.T) {
	r := watchingRig(t, h2, h2, perConnection)
	for range 4 {
		r.client = h2.client(t)
		r.inform(t, 1, pods)
	}
	r.weigh(1, 1)
	time.Sleep(settledAge)
	want := []l7.Moves{{Pool: "p", From: r.pools[0].Backends[0].Address, Connections: 2, Watches: 2}}
	eventually.True(t, frametest.Patience, "two of each can move", func() bool { return slices.Equal(r.Rebalance("web", l7.RebalanceOptions{DryRun: true}), want) })
	equal(t, "moves", fmt.Sprint(r.Rebalance("web", l7.RebalanceOptions{})), fmt.Sprint(want))
	r.awaitLoads(t, openWatches, "[2 2 0]")
}

func TestShutdownEndsWatchesBetweenEventsAndResetsTheRest(t *testing.T) {
	backend := frametest.Listen(t)
	r := start(t, h2, h2.pool("p", backend.Address))
	client := r.caller()
	idle, busy, stuck, logs := client.send(pods), client.send(pods), client.send(pods), client.send("/log")
	server := backend.Peer()
	for _, id := range []uint32{idle, busy, stuck, logs} {
		server.Message(id)
		server.Head(id, false, ":status", "200", "audit-id", "1", "content-type", "application/json")
		client.Want(http2.FrameHeaders, id)
	}
	for _, id := range []uint32{busy, stuck} {
		server.Body(id, false, []byte(`{"type":"ADDED",`))
		client.Want(http2.FrameData, id)
	}

	ctx, expire := context.WithCancel(t.Context())
	done := r.shutDown(ctx)
	wantNotice(client.Peer)
	expire()
	equal(t, "the end of the idle watch", client.Want(http2.FrameData, idle).End, true)
	server.Body(busy, false, []byte(`"object":`))
	equal(t, "an end within an event", client.Want(http2.FrameData, busy).End, false)
	server.Body(busy, false, []byte("{}}\n{\"type\":"))
	last := client.Want(http2.FrameData, busy)
	equal(t, "the end of the busy one", fmt.Sprintf("%q %t", last.Data, last.End), `"{}}\n" true`)

	equal(t, "Shutdown's error", <-done, context.Canceled)
	for f := client.Next(); f.Type != frametest.Closed; f = client.Next() {
		equal(t, "a clean end of "+f.String(), f.Type == http2.FrameData, false)
	}
	equal(t, "moves", r.watchMoves(l7.GoAwayShutdown), 2)
}
