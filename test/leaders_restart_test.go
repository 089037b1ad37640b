package test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/pkg/l4"
)

func TestLeadersAndKubectlAtL7OutlastHandoversAndARestart(t *testing.T) {
	t.Parallel()
	r := newRig(t, mode{l4.NAT, l4.HookXDP, l4.LeastConn})
	c := newClusterWith(r, 1)
	r.client = c.useL7Example()
	r.config.l7 = slices.DeleteFunc(r.config.l7, func(key string) bool { return strings.HasPrefix(key, "fallback:") })
	// An API that is away for so long costs the leases.
	r.config.shutdownTimeout = retryPeriod + renewDeadline
	c.awaitServing()
	api, err := coordination.NewForConfig(c.servers[0].AdminConfig())
	check(t, err)
	l := &leaderRig{r, c.Plane, api.Leases(metav1.NamespaceSystem)}
	r.saveConfig()
	l.startPromptly()
	r.awaitState(ready, "cp-1")
	kubelet, leaders := c.addKubelet(), l.elect()

	f, call := &frontProxyRig{cluster: c}, kubectlCall{way: way{"l7", r.client, r.apiVIP(), proxyName}, version: overHTTP2}
	startShell := func() (k *kubectlRun, expectEcho func()) {
		k = f.startKubectl(t, call, "exec", "--stdin", podName, "--", "cat")
		expectEcho = func() {
			fmt.Fprintln(k.stdin, "hello")
			k.expectLine(t, "hello")
		}
		expectEcho()
		return k, expectEcho
	}
	shell, expectEcho := startShell()
	logs := f.startKubectl(t, call, "logs", "-f", podName)
	var log follower
	select {
	case log = <-kubelet.followers:
	case <-logs.Done():
		t.Fatal("kubectl ended before it reached the kubelet")
	}

	var last *successor
	for range 2 {
		done, err := admin.NewClient(r.config.stateDir).Handover(t.Context(), admin.HandoverRequest{})
		check(t, err)
		last = r.successorWith(done.To)
	}
	// The leaders' watches move, which leaves the first process with kubectl's two streams.
	eventually.Succeeds(t, patience, func() error {
		if old := r.status().Predecessors; len(old) != 1 || old[0].PID != r.lbd.Pid || old[0].Requests != 2 {
			return fmt.Errorf("the old processes are %+v", old)
		}
		return nil
	})
	expectEcho()
	log.lines <- "a line"
	logs.expectLine(t, "a line")
	close(log.lines)
	if got := logs.finish(t, ""); got != (kubectlResult{}) {
		t.Errorf("at the log's end, kubectl gave %+v", got)
	}

	// A restart by systemd, with one shell in each process.
	_, expectSecondEcho := startShell()
	refusals := l.watchForRefusals()
	signalled := time.Now()
	check(t, r.lbd.Signal(syscall.SIGTERM))
	check(t, last.Signal(syscall.SIGTERM))
	expectEcho()
	expectSecondEcho()
	check(t, r.lbd.Wait())
	eventually.Succeeds(t, patience, last.hasExited)
	l.startPromptly()
	first, latest := refusals()
	t.Logf("clients were turned away for %v, from %v after SIGTERM", ms(latest.Sub(first)), ms(first.Sub(signalled)))
	if first.Sub(signalled) < r.config.shutdownTimeout {
		t.Error("lbd should turn clients away only once it has stopped waiting for the shells")
	}
	shell.finish(t, "")
	leaders.expectToLeadOn()
}

// watchForRefusals connects to the API again and again. The function that it returns waits for a
// success, and gives the times of the first failure and of the last.
func (l *leaderRig) watchForRefusals() func() (first, last time.Time) {
	var (
		first, last time.Time
		dialling    sync.WaitGroup
	)
	wanted, stop := context.WithCancel(l.t.Context())
	l.t.Cleanup(dialling.Wait)
	dialling.Go(func() {
		for failed := false; l.t.Context().Err() == nil && (failed || wanted.Err() == nil); time.Sleep(50 * time.Millisecond) {
			ctx, cancel := context.WithTimeout(l.t.Context(), patience)
			conn, err := l.client.Dial(ctx, "tcp", l.apiVIP())
			cancel()
			if failed = err != nil; !failed {
				conn.Close()
			} else if last = time.Now(); first.IsZero() {
				first = last
			}
		}
	})
	return func() (time.Time, time.Time) {
		stop()
		dialling.Wait()
		return first, last
	}
}
