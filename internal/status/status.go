// Package status builds the reports that `lbd status`, `lbd flows` and the metrics read. It joins
// the reconciler's latest decisions with the counters of both tiers, and changes nothing.
package status

import (
	"cmp"
	"fmt"
	"iter"
	"net/netip"
	"sync/atomic"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/certs"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/readiness"
	"github.com/lbd/lbd/internal/reconcile"
	"github.com/lbd/lbd/internal/traffic"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/l7"
)

// DataPath is the part of [l4.Balancer] that reports read.
type DataPath interface {
	Stats() (l4.Stats, error)
	Joined() bool
	Flows(service string) iter.Seq2[l4.Flow, error]
}

// Proxy is the part of [l7.Proxy] that reports read.
type Proxy interface {
	Stats() l7.Stats
	Clients() []l7.ClientStats
}

// Reporter builds the reports. Set all its exported fields. It is safe for concurrent use.
type Reporter struct {
	View     func() *reconcile.View
	DataPath DataPath
	Proxy    Proxy
	Gate     *readiness.Gate
	// Kubernetes describes the connection to the API, and includes problems, which say what is
	// wrong with the pools' endpoints and Leases.
	Kubernetes func(problems []string) *admin.Kubernetes
	// ObjectsListed reports whether the cluster's objects come from the API, and not from stateDir.
	ObjectsListed func() bool

	samples        atomic.Pointer[samples]
	failedRenewals atomic.Pointer[[]certs.Failure]
	failedReload   atomic.Pointer[admin.FailedReload]
}

// report holds what one status is built from.
type report struct {
	*reconcile.View
	reading *traffic.Reading
	counts  l7Counts
	// recent holds how many requests each backend has answered within skewWindow.
	recent map[model.PoolBackend]uint64
	// held holds the addresses of the node's interfaces. It is empty unless a service has a VIP that moves between nodes.
	held map[netip.Addr]bool
	// ingressPools holds the names of the pools that Ingresses use.
	ingressPools map[string]bool
	// byLoad marks the pools that have a [admin.Pool.LoadSkew].
	byLoad map[string]bool
}

// Status returns the status of the node. It reads the counters after the backends' states, so that a draining
// backend is never shown with counts from before its drain began.
func (rep *Reporter) Status() (admin.Status, error) {
	v, proxied := rep.View(), rep.Proxy.Stats()
	stats, err := rep.DataPath.Stats()
	if err != nil {
		return admin.Status{}, fmt.Errorf("read the data path's counters: %w", err)
	}
	held, err := heldAddresses(v.Model.Services)
	if err != nil {
		return admin.Status{}, err
	}
	r := &report{v, traffic.NewReading(stats, proxied), newL7Counts(proxied, v), rep.recentRequests(proxied), held, poolsOfIngresses(v), poolsByLoad(v)}
	unready := rep.Gate.Err()
	status := admin.Status{
		Ready: unready == nil, NotReady: textOf(unready), Error: textOf(v.ApplyErr), Hook: hookInUse(v.Config.Node.Hook, stats.Interfaces),
		Flows: stats.Flows, MaxFlows: stats.MaxFlows, Drops: byReason(stats.Drops), Resets: byReason(stats.Resets), LostConnectionLogLines: stats.LostLogLines,
		SuppressedAnswers: stats.SuppressedAnswers, ClientMemoryBytes: proxied.Memory.Bytes, ShedClients: proxied.Memory.Shed,
		Failures: v.Failures, Sync: rep.describeSync(v, stats.Sync), Ingress: describeIngresses(v, rep.ObjectsListed()), Cluster: describeCluster(v, rep.ObjectsListed()),
		Certificates: r.describeCertificates(), FailedRenewals: rep.describeFailedRenewals(), FailedReload: rep.failedReload.Load(),
		Interfaces: []admin.Interface{}, Services: []admin.Service{}, Pools: make([]admin.Pool, 0, len(v.Pools)),
	}
	for _, i := range stats.Interfaces {
		status.Interfaces = append(status.Interfaces, admin.Interface{Name: i.Name, Hook: string(i.Hook)})
	}
	for _, s := range v.Model.Services {
		status.Services = append(status.Services, r.describeService(s))
	}
	var clusterProblems []string
	for _, p := range v.Pools {
		status.Pools = append(status.Pools, r.describePool(p))
		for _, problem := range p.ClusterProblems() {
			clusterProblems = append(clusterProblems, "pool "+p.Spec.Name+": "+problem)
		}
	}
	status.Kubernetes = rep.Kubernetes(clusterProblems)
	return status, nil
}

// describeSync returns the state of flow replication, or nil without node.sync.
func (rep *Reporter) describeSync(v *reconcile.View, stats *l4.SyncStats) *admin.Sync {
	if v.Config.Node.Sync == nil {
		return nil
	}
	stats = cmp.Or(stats, &l4.SyncStats{})
	described := &admin.Sync{
		Joined: v.SyncErr == nil && rep.DataPath.Joined(), Error: textOf(v.SyncErr), CutOff: rep.Gate.CutOff(), Copies: stats.Copies,
		Sent: stats.Sent, Received: stats.Received, Skipped: byReason(stats.Skipped), Rejected: byReason(stats.Rejected), Peers: []admin.Peer{},
	}
	for _, p := range stats.Peers {
		described.Peers = append(described.Peers, admin.Peer{
			Address: p.Address, Connected: p.Connected, Complete: p.Complete, Serving: p.Serving, LagSeconds: p.Lag.Seconds(), Error: textOf(p.Err),
		})
	}
	return described
}

// textOf returns the text of an error, or "" for nil.
func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func hookInUse(configured l4.Hook, interfaces []l4.InterfaceStats) string {
	if configured == l4.HookUserspace {
		return string(configured)
	}
	if len(interfaces) == 0 {
		return "none"
	}
	for _, i := range interfaces {
		if i.Hook != interfaces[0].Hook {
			return "mixed"
		}
	}
	return string(interfaces[0].Hook)
}

func byReason[Reason ~string](counts map[Reason]uint64) map[string]uint64 {
	named := make(map[string]uint64, len(counts))
	for reason, n := range counts {
		named[string(reason)] = n
	}
	return named
}
