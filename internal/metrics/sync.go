package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lbd/lbd/internal/admin"
)

var (
	syncCutOff   = gauge("lbd_sync_cut_off", "1 while this node is not ready because it reaches no backend and a peer does.")
	syncLag      = gauge("lbd_sync_lag_seconds", "Age of the newest moment up to which this node has all of the peer's changes.", "peer")
	syncPeerUp   = gauge("lbd_sync_peer_up", "1 while the peer's flows are arriving.", "peer")
	syncRecords  = counter("lbd_sync_records_total", "Flow records sent to peers and received from them.", "direction")
	syncSkipped  = counter("lbd_sync_skipped_total", "Received records that this node could not use.", "reason")
	syncRejected = counter("lbd_sync_rejected_total", "Sync connections ended for what came over them.", "reason")
	copies       = gauge("lbd_backend_copies", "Open connections that another node carries.", "service", "pool", "backend")
)

func collectSync(out chan<- prometheus.Metric, sync *admin.Sync, services []admin.Service) {
	out <- syncCutOff.sample(indicator(sync.CutOff))
	for _, p := range sync.Peers {
		out <- syncLag.sample(p.LagSeconds, p.Address.String())
		out <- syncPeerUp.sample(indicator(p.Connected), p.Address.String())
	}
	out <- syncRecords.sample(float64(sync.Sent), "sent")
	out <- syncRecords.sample(float64(sync.Received), "received")
	syncSkipped.collectByReason(out, sync.Skipped)
	syncRejected.collectByReason(out, sync.Rejected)
	for _, s := range services {
		for _, b := range s.Backends {
			if b.Pool == s.Pool || b.Copies > 0 {
				out <- copies.sample(float64(b.Copies), s.Name, b.Pool, b.Name)
			}
		}
	}
}
