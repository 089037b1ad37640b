package apiserver

import (
	"testing"
)

func TestCallersFareThroughL7AsTheyDoDirect(t *testing.T) {
	f := newFrontProxyRig(t)
	callers := f.callers(t)
	kubelet := addKubelet(f.Cluster)

	t.Run("identities do not mix", func(t *testing.T) { f.testMixedCallers(t, callers) })
	t.Run("expiry on an open connection", f.testExpiry)
	t.Run("reloads", f.testReloads)
	t.Run("renewals on disk", f.testRenewals)
	t.Run("kubectl get -w", f.testWatch)
	t.Run("kubectl apply", f.testLargeApply)
	t.Run("kubectl logs -f", func(t *testing.T) { f.testLogs(t, kubelet) })
	t.Run("kubectl exec", f.testExec)
	t.Run("kubectl port-forward", f.testPortForward)

	// The servers differ on anonymous callers, so now lbd gets one kind at a time.
	f.balanceOver("cp-1", "cp-2")
	t.Run("answers", func(t *testing.T) { f.testAnswers(t, f.direct, callers) })
	t.Run("kubectl auth whoami", func(t *testing.T) { f.testWhoAmI(t, f.direct, callers) })
	t.Run("passthrough", func(t *testing.T) { f.testPassthrough(t, callers) })
	f.balanceOver("cp-3")
	t.Run("answers without anonymous auth", func(t *testing.T) { f.testAnswers(t, f.strict, withoutAnonymous(callers)) })
	t.Run("kubectl auth whoami without anonymous auth", func(t *testing.T) { f.testWhoAmI(t, f.strict, withoutAnonymous(callers)) })

	// So far only the upgrades have reached a server in HTTP/1.1.
	f.Rig.Config.SetPoolKey("protocol", "http1")
	f.Rig.Reload()
	t.Run("kubectl get -w from an HTTP1 pool", f.testWatch)
	t.Run("kubectl logs -f from an HTTP1 pool", func(t *testing.T) { f.testLogs(t, kubelet) })
}
