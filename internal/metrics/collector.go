package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/pool"
)

var (
	backendState = gauge("lbd_backend_state", "1 for the backend's current state, else 0.", "pool", "backend", "state")
	weight       = gauge("lbd_backend_weight", "The backend's configured weight.", "pool", "backend")
	withdrawn    = gauge("lbd_backend_withdrawn", "1 while it is out on purpose: by a drain request, weight 0 or removal.", "pool", "backend")
	standby      = gauge("lbd_backend_standby", "1 for a backup that is ready and not needed, else 0.", "pool", "backend")
	connections  = gauge("lbd_backend_connections", "Open connections that this node carries.", "service", "pool", "backend", "tier")
	load         = gauge("lbd_backend_load", "Packets with payload that this node's clients send in a second, in a pool under least-load.", "pool", "backend")
	skew         = gauge("lbd_pool_skew_ratio", "Largest load per unit of weight among ready backends, over the mean.", "pool", "measure")
	failOpen     = gauge("lbd_pool_fail_open", "1 while no backend is ready and some serve regardless.", "pool")
	required     = gauge("lbd_pool_required", "1 if a service or a route depends on the pool; 0 for a canary's or an unused one.", "pool")
	leases       = gauge("lbd_pool_leases", "Backends by the state of their heartbeat Lease.", "pool", "state")
	apiUp        = gauge("lbd_kubernetes_connected", "1 while lbd's own watches on the API work.")
	holder       = gauge("lbd_kubernetes_addresses_holder", "1 while this node renews the Lease of the holder of kubernetes.addresses.")
	unclaimed    = gauge("lbd_kubernetes_addresses_free", "Addresses in kubernetes.addresses that no object has claimed.", "family")
	ingresses    = gauge("lbd_ingresses", "Ingresses of the services' classes, by whether lbd serves them.", "state")
	faulty       = gauge("lbd_kubernetes_objects_with_problems", "Objects of Gateway API and LoadBalancer Services that have a problem.", "kind")
	oldProcesses = gauge("lbd_old_processes", "Processes that have handed over and are finishing their connections.")
	reloadFailed = gauge("lbd_config_reload_failed", "1 from a failed reload until one succeeds.")
	datapath     = gauge("lbd_datapath_info", "The hook in use on each interface.", "interface", "hook")

	packets    = counter("lbd_l4_packets_total", "Packets forwarded, in both directions.", "service", "backend")
	bytes      = counter("lbd_l4_bytes_total", "Bytes forwarded, in both directions.", "service", "backend")
	opened     = counter("lbd_l4_connections_total", "Connections given to the backend.", "service", "backend")
	proxied    = gauge("lbd_l4_proxied_connections", "Open connections that would end with the lbd process.", "service", "backend")
	failures   = counter("lbd_l4_backend_failures_total", "Times that the backend refused, left a SYN unanswered or had no free NAT port.", "service", "backend", "reason")
	drops      = counter("lbd_l4_drops_total", "Packets dropped.", "reason")
	suppressed = counter("lbd_l4_suppressed_answers_total", "Resets and ICMP errors left out because of their rate limit.")
	lostLines  = counter("lbd_l4_connection_log_lost_total", "Connections that ended without their line in the connection log.")
	resets     = counter("lbd_l4_resets_total", "Connections reset by lbd.", "reason")
	flows      = gauge("lbd_l4_flows", "Entries in use in the flow table.")
	maxFlows   = gauge("lbd_l4_max_flows", "Size of the flow table.")
)

// family is a metric's name, type and labels.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

func (f family) sample(value float64, labels ...string) prometheus.Metric {
	metric, err := prometheus.NewConstMetric(f.desc, f.kind, value, labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(f.desc, err)
	}
	return metric
}

// collectByReason emits a series for each reason, which is the last label.
func (f family) collectByReason(out chan<- prometheus.Metric, counts map[string]uint64, labels ...string) {
	for reason, n := range counts {
		out <- f.sample(float64(n), append(labels, reason)...)
	}
}

type collector struct {
	status func() (admin.Status, error)
}

// Describe sends no descriptors. That makes the collector unchecked, so that series can come and go with the
// config.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect fails the scrape if the status cannot be read, so that Prometheus's `up` shows it.
func (c collector) Collect(out chan<- prometheus.Metric) {
	status, err := c.status()
	if err != nil {
		out <- prometheus.NewInvalidMetric(datapath.desc, err)
		return
	}
	collectNode(out, status)
	collectCertificates(out, status)
	needed, atL7 := poolRoles(status.Services)
	for _, p := range status.Pools {
		collectPool(out, p)
		collectHosts(out, p)
		out <- required.sample(indicator(needed[p.Name]), p.Name)
		if atL7[p.Name] {
			collectL7Pool(out, p)
		}
	}
	for _, s := range status.Services {
		collectService(out, s)
	}
	if status.Sync != nil {
		collectSync(out, status.Sync, status.Services)
	}
}

func collectAddresses(out chan<- prometheus.Metric, a *admin.Addresses) {
	if a == nil {
		return
	}
	out <- holder.sample(indicator(a.Holds()))
	for _, free := range a.Free {
		out <- unclaimed.sample(float64(free.Count), free.Family)
	}
}

// collectProblems emits a series for each kind that has objects with problems, and always for Gateways and Services.
func collectProblems(out chan<- prometheus.Metric, c *admin.Cluster) {
	if c == nil {
		return
	}
	byKind := map[string]uint64{"Gateway": 0, "Service": 0}
	for object := range c.Faulty() {
		byKind[object.Kind]++
	}
	faulty.collectByReason(out, byKind)
}

func collectNode(out chan<- prometheus.Metric, status admin.Status) {
	for _, i := range status.Interfaces {
		out <- datapath.sample(1, i.Name, i.Hook)
	}
	if len(status.Interfaces) == 0 {
		out <- datapath.sample(1, "", status.Hook)
	}
	drops.collectByReason(out, status.Drops)
	resets.collectByReason(out, status.Resets)
	if status.Kubernetes != nil {
		out <- apiUp.sample(indicator(status.Kubernetes.Connected))
		collectAddresses(out, status.Kubernetes.Addresses)
	}
	if i := status.Ingress; i != nil {
		out <- ingresses.sample(float64(i.Ingresses-len(i.Unserved)), "served")
		out <- ingresses.sample(float64(len(i.Unserved)), "unserved")
	}
	collectProblems(out, status.Cluster)
	out <- reloadFailed.sample(indicator(status.FailedReload != nil))
	out <- oldProcesses.sample(float64(len(status.Predecessors)))
	out <- suppressed.sample(float64(status.SuppressedAnswers))
	out <- lostLines.sample(float64(status.LostConnectionLogLines))
	out <- clientMemory.sample(float64(status.ClientMemoryBytes))
	out <- shedClients.sample(float64(status.ShedClients))
	out <- flows.sample(float64(status.Flows))
	out <- maxFlows.sample(float64(status.MaxFlows))
}

func collectPool(out chan<- prometheus.Metric, p admin.Pool) {
	out <- skew.sample(p.Skew, p.Name, "connections")
	if p.LoadSkew > 0 {
		out <- skew.sample(p.LoadSkew, p.Name, "load")
		for _, b := range p.Backends {
			out <- load.sample(b.Load, p.Name, b.Name)
		}
	}
	out <- failOpen.sample(indicator(p.FailOpen), p.Name)
	if p.Leases != nil {
		out <- leases.sample(float64(p.Leases.Fresh), p.Name, string(pool.LeaseFresh))
		out <- leases.sample(float64(p.Leases.Stale), p.Name, string(pool.LeaseStale))
	}
	for _, b := range p.Backends {
		out <- weight.sample(float64(b.Weight), p.Name, b.Name)
		out <- withdrawn.sample(indicator(b.DrainRequested || b.Weight == 0 || b.Removed), p.Name, b.Name)
		if p.Source == admin.FromFile {
			out <- standby.sample(indicator(b.Standby), p.Name, b.Name)
		}
		for _, state := range []pool.State{pool.Ready, pool.Draining, pool.Down} {
			out <- backendState.sample(indicator(b.State == string(state)), p.Name, b.Name, string(state))
		}
	}
}

// poolRoles returns the pools that a service or a route depends on, and the pools that the L7 tier uses. A
// canary's pool is not needed, since its requests fall back on the route's own pool. An Ingress's primary pool
// is not needed either while its canary has the whole weight, since a rollout may empty the primary pool then.
func poolRoles(services []admin.Service) (needed, atL7 map[string]bool) {
	needed, atL7 = map[string]bool{}, map[string]bool{}
	for _, s := range services {
		needed[s.Pool] = true
		for _, sni := range s.SNI {
			needed[sni.Pool] = needed[sni.Pool] || len(sni.Hosts) > 0
		}
		if s.L7 == nil {
			continue
		}
		atL7[s.Pool] = true
		for _, name := range s.L7.Pools {
			atL7[name] = true
		}
		for _, r := range s.L7.Routes {
			if c := r.Canary; r.Source != admin.FromIngress || c == nil || c.EffectiveWeight < c.WeightTotal {
				needed[r.Pool] = true
			}
			for _, share := range r.Split {
				needed[share.Pool] = needed[share.Pool] || share.Weight > 0
			}
		}
	}
	return needed, atL7
}

// collectService emits a service's series. If a reload has moved the service off a tier, that tier keeps its
// series while it has connections.
func collectService(out chan<- prometheus.Metric, s admin.Service) {
	labelled := map[string]bool{}
	for _, b := range s.Backends {
		if s.L7 != nil || b.L7 > 0 {
			out <- connections.sample(float64(b.L7), s.Name, b.Pool, b.Name, "l7")
		}
		if b.Pool == s.Pool || s.RoutesBySNI(b.Pool) || b.Connections > b.L7 {
			out <- connections.sample(float64(b.Connections-b.L7-b.Copies), s.Name, b.Pool, b.Name, "l4")
			// The remaining series have no pool label, so backends of the same name in two SNI pools would give duplicate series.
			if labelled[b.Name] {
				b.Name = b.Pool + "/" + b.Name
			}
			labelled[b.Name] = true
			out <- proxied.sample(float64(b.Proxied-b.L7), s.Name, b.Name)
			out <- opened.sample(float64(b.Opened), s.Name, b.Name)
			out <- packets.sample(float64(b.Packets), s.Name, b.Name)
			out <- bytes.sample(float64(b.Bytes), s.Name, b.Name)
			out <- failures.sample(float64(b.Refused), s.Name, b.Name, string(admin.Refused))
			out <- failures.sample(float64(b.Unanswered), s.Name, b.Name, string(admin.Unanswered))
			out <- failures.sample(float64(b.PortsExhausted), s.Name, b.Name, string(admin.PortsExhausted))
		}
	}
	if s.L7 != nil {
		collectL7(out, s.Name, s.L7)
	}
}

func indicator(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

var (
	certificateExpiry   = gauge("lbd_certificate_expiry_timestamp_seconds", "When a certificate in use expires, in Unix time.", "kind", "name")
	certificateLifetime = gauge("lbd_certificate_lifetime_seconds", "The time from the start of its validity to the end.", "kind", "name")
	renewalFailed       = gauge("lbd_certificate_renewal_failed", "1 while a file has changed and lbd cannot use what it holds; otherwise absent.", "name")
)

func collectCertificates(out chan<- prometheus.Metric, status admin.Status) {
	for _, c := range status.Certificates {
		out <- certificateExpiry.sample(float64(c.NotAfter.Unix()), string(c.Kind), c.Name)
		out <- certificateLifetime.sample(float64(c.NotAfter.Unix()-c.NotBefore.Unix()), string(c.Kind), c.Name)
	}
	for _, f := range status.FailedRenewals {
		out <- renewalFailed.sample(1, f.File)
	}
}
