package apiserver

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
	"github.com/lbd/lbd/test/internal/rig"
	"github.com/lbd/lbd/test/internal/rig/kuberig"
)

func TestLeadersAndKubectlAtL7OutlastHandoversAndARestart(t *testing.T) {
	rig.Parallel(t)
	r := rig.New(t, rig.Mode{Forward: l4.NAT, Hook: l4.HookXDP, Balance: l4.LeastConn})
	c := kuberig.NewClusterWith(r, 1)
	r.Client = c.UseL7Example()
	r.Config.L7 = slices.DeleteFunc(r.Config.L7, func(key string) bool { return strings.HasPrefix(key, "fallback:") })
	// An API that is away for so long costs the leases.
	r.Config.ShutdownTimeout = retryPeriod + renewDeadline
	c.AwaitServing()
	api, err := coordination.NewForConfig(c.Servers[0].AdminConfig())
	rig.Check(t, err)
	l := &leaderRig{r, c.Plane, api.Leases(metav1.NamespaceSystem)}
	r.SaveConfig()
	l.startAtHighPriority()
	r.AwaitState(rig.Ready, "cp-1")
	kubelet, leaders := addKubelet(c), l.elect()

	f, call := &frontProxyRig{Cluster: c}, kubectlCall{apiPath: apiPath{"l7", r.Client, kuberig.APIVIP(r), rig.ProxyName}, version: overHTTP2}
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

	var last *rig.Successor
	for range 2 {
		done, err := admin.NewClient(r.Config.StateDir).Handover(t.Context(), admin.HandoverRequest{})
		rig.Check(t, err)
		last = r.TrackSuccessor(done.To)
	}
	// The leaders' watches move, which leaves the first process with kubectl's two streams.
	eventually.Succeeds(t, rig.Patience, func() error {
		if old := r.Status().Predecessors; len(old) != 1 || old[0].PID != r.LBD.Pid || old[0].Requests != 2 {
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
	rig.Check(t, r.LBD.Signal(syscall.SIGTERM))
	rig.Check(t, last.Signal(syscall.SIGTERM))
	expectEcho()
	expectSecondEcho()
	rig.Check(t, r.LBD.Wait())
	eventually.Succeeds(t, rig.Patience, last.HasExited)
	l.startAtHighPriority()
	first, latest := refusals()
	t.Logf("clients were turned away for %v, from %v after SIGTERM", rig.Round(latest.Sub(first)), rig.Round(first.Sub(signalled)))
	if first.Sub(signalled) < r.Config.ShutdownTimeout {
		t.Error("lbd should turn clients away only once it has stopped waiting for the shells")
	}
	shell.finish(t, "")
	leaders.expectStillLeading()
}

// watchForRefusals connects to the API again and again. The function that it returns waits for a
// success, and gives the times of the first failure and of the last.
func (l *leaderRig) watchForRefusals() func() (first, last time.Time) {
	var (
		first, last time.Time
		dialling    sync.WaitGroup
	)
	wanted, stop := context.WithCancel(l.T.Context())
	l.T.Cleanup(dialling.Wait)
	dialling.Go(func() {
		for failed := false; l.T.Context().Err() == nil && (failed || wanted.Err() == nil); time.Sleep(50 * time.Millisecond) {
			ctx, cancel := context.WithTimeout(l.T.Context(), rig.Patience)
			conn, err := l.Client.Dial(ctx, "tcp", kuberig.APIVIP(l.Rig))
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
