package admin

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// statusView renders a status as text.
type statusView struct {
	Status
	all   bool
	pools map[string]Pool
}

// Text renders a status for people: a heading and a table for each service, and for each pool that no
// service uses. Ages are counted up to now. Unless all is set, it shows only the first few services, routes,
// pools and problems of the cluster's objects.
func (s Status) Text(now time.Time, all bool) string {
	p := statusView{s, all, make(map[string]Pool, len(s.Pools))}
	for _, pool := range s.Pools {
		p.pools[pool.Name] = pool
	}

	var sections []string
	if p.NotReady != "" {
		sections = append(sections, "This node is not ready: "+p.NotReady+"\n")
	}
	if p.Error != "" {
		sections = append(sections, "The data path lags behind the states below: "+p.Error+"\n")
	}
	for _, f := range p.Failures {
		sections = append(sections, f.text(now))
	}
	if p.FailedReload != nil {
		sections = append(sections, p.FailedReload.text(now))
	}
	if text := p.certificatesText(now); text != "" {
		sections = append(sections, text)
	}
	if text := p.hostsText(); text != "" {
		sections = append(sections, text)
	}
	if len(p.Predecessors) > 0 {
		var lines strings.Builder
		for _, old := range p.Predecessors {
			lines.WriteString(old.text(now))
		}
		sections = append(sections, lines.String())
	}
	if p.Kubernetes != nil {
		sections = append(sections, p.Kubernetes.text()+p.Kubernetes.Addresses.text())
	}
	if p.Ingress != nil {
		sections = append(sections, p.ingressText())
	}
	if p.Cluster != nil {
		sections = append(sections, p.clusterText())
	}
	if p.Sync != nil {
		sections = append(sections, p.Sync.text())
	}
	used := map[string]bool{}
	for _, service := range p.Services {
		if service.Source == FromCluster {
			continue
		}
		used[service.Pool] = true
		switch pool := p.pools[service.Pool]; {
		case service.L7 != nil:
			for _, name := range service.L7.Pools {
				used[name] = true
			}
			sections = append(sections, p.l7Text(service, now))
		case service.Pool == "":
			sections = append(sections, p.heading(service)+"\n"+service.vipSummary())
		default:
			heading := p.heading(service) + "  " + pool.skewText() + "\n"
			sections = append(sections, heading+service.vipSummary()+warning(pool, "connections, so new ones are reset")+"\n"+table(p.backendsOf(service, pool), false, now))
		}
		sections = append(sections, p.sniSections(service, used, now)...)
	}
	sections = slices.Concat(sections, p.clusterServices(), p.clusterPools(now))
	for _, pool := range p.Pools {
		switch {
		case pool.Source.InCluster():
		case pool.Removed:
			sections = append(sections, "pool "+pool.Name+"  removed from the config\n\n"+table(pool.Backends, true, now))
		case !used[pool.Name]:
			sections = append(sections, "pool "+pool.Name+"  no service uses it\n\n"+table(pool.Backends, false, now))
		}
	}
	return strings.Join(sections, "\n")
}

// skewText returns the skew of what the L4 tier evens out in the pool, which is its load or else its connections.
func (p Pool) skewText() string {
	if p.LoadSkew > 0 {
		return fmt.Sprintf("load skew %.2f", p.LoadSkew)
	}
	return fmt.Sprintf("skew %.2f", p.Skew)
}

func (k *Kubernetes) text() string {
	switch {
	case k.Connected && k.Error != "":
		return "kubernetes  connected, but: " + k.Error + "\n"
	case k.Connected:
		return "kubernetes  connected\n"
	}
	return "kubernetes  not connected: " + cmp.Or(k.Error, "no answer yet") + "\nUntil it is, changes in the cluster go unseen.\n"
}

// join returns the service's backends in pool p, each with its state and with the traffic of this service alone.
func (s Service) join(p Pool) []Backend {
	named := make(map[string]Backend, len(p.Backends))
	for _, b := range p.Backends {
		named[b.Name] = b
	}
	var backends []Backend
	for _, t := range s.Backends {
		if t.Pool == p.Name {
			b := named[t.Name]
			b.Traffic = t.Traffic
			backends = append(backends, b)
		}
	}
	return backends
}

func (s Status) heading(service Service) string {
	var hooks []string
	for _, i := range s.Interfaces {
		hooks = append(hooks, i.Hook+" on "+i.Name)
	}
	if len(hooks) == 0 {
		hooks = []string{"hook " + s.Hook}
	}
	parts := []string{service.Name, service.listenText()}
	if service.L7 == nil || !service.L7.takesEveryFlow() {
		parts = append(parts, service.Forward, service.Balance)
	}
	return strings.Join(append(parts, strings.Join(hooks, ", ")), "  ")
}

func (s Service) listenText() string {
	listen := make([]string, len(s.Listen))
	for i, address := range s.Listen {
		listen[i] = endpoint(address, s.Protocol)
	}
	return strings.Join(listen, " ")
}

func endpoint(address netip.AddrPort, protocol string) string {
	if protocol == "tcp" {
		return address.String()
	}
	return address.String() + "/" + protocol
}

// warning returns a line for a pool that fails open, uses its backups or has no usable backend, and is otherwise empty. work
// completes the sentence "No backend of pool X can take ...".
func warning(p Pool, work string) string {
	switch {
	case p.FailOpen:
		return "No backend is ready, so pool " + p.Name + " is failing open.\n"
	case p.OnBackup:
		return "No primary backend is ready, so pool " + p.Name + " is using its backups.\n"
	case !slices.ContainsFunc(p.Backends, func(b Backend) bool { return b.EffectiveWeight > 0 }):
		return "No backend of pool " + p.Name + " can take " + work + ".\n"
	}
	return ""
}

// table renders a table of backends. It leaves out the columns LEASE, COPIES, PROXIED, LOAD and WATCHES if no backend has a value
// for them. It also leaves out the L7 tier's columns if no backend has an L7 connection, unless l7 is true.
func table(backends []Backend, l7 bool, now time.Time) string {
	columns := []column[Backend]{
		{"BACKEND", false, func(b Backend) string { return b.Name }},
		{"ADDRESS", false, func(b Backend) string { return b.Address.String() }},
		{"STATE", false, Backend.shownState},
	}
	if slices.ContainsFunc(backends, func(b Backend) bool { return b.Lease != "" }) {
		columns = append(columns, column[Backend]{"LEASE", false, func(b Backend) string { return cmp.Or(b.Lease, "-") }})
	}
	columns = append(columns, column[Backend]{"CONNS", true, func(b Backend) string { return strconv.Itoa(b.Connections) }})
	if slices.ContainsFunc(backends, func(b Backend) bool { return b.Copies > 0 }) {
		columns = append(columns, column[Backend]{"COPIES", true, func(b Backend) string { return strconv.Itoa(b.Copies) }})
	}
	if slices.ContainsFunc(backends, func(b Backend) bool { return b.Proxied > 0 }) {
		columns = append(columns, column[Backend]{"PROXIED", true, func(b Backend) string { return strconv.Itoa(b.Proxied) }})
	}
	if totalLoad(backends) > 0 {
		columns = append(columns, column[Backend]{"LOAD", true, func(b Backend) string { return fmt.Sprintf("%.1f", b.Load) }})
	}
	if l7 || slices.ContainsFunc(backends, func(b Backend) bool { return b.L7 > 0 }) {
		columns = append(columns,
			column[Backend]{"L7", true, func(b Backend) string { return strconv.Itoa(b.L7) }},
			column[Backend]{"REQS", true, func(b Backend) string { return strconv.Itoa(b.Requests) }},
			column[Backend]{"IN 10S", true, func(b Backend) string { return strconv.FormatUint(b.RecentRequests, 10) }},
		)
	}
	if slices.ContainsFunc(backends, Backend.hasWatches) {
		columns = append(columns, column[Backend]{"WATCHES", true, func(b Backend) string { return strconv.Itoa(b.Watches) }})
	}
	share := shareOf(backends, l7)
	wide := slices.ContainsFunc(backends, func(b Backend) bool { return share(b) >= 0.995 })
	columns = append(columns,
		column[Backend]{"SHARE", false, func(b Backend) string { return bar(share(b), wide) }},
		column[Backend]{"WHY", false, func(b Backend) string { return why(b, now) }},
	)
	return renderTable(columns, backends)
}

func (b Backend) shownState() string { return cmp.Or(b.Startup, b.State) }

// shareOf returns the function that computes a backend's value in the SHARE column. That is normally its share of the
// connections. At L7 one connection may use every backend, so there it is the share of the recent requests, if there were
// any. Under least-load it is the share of the load.
func shareOf(backends []Backend, l7 bool) func(Backend) float64 {
	if total := (Pool{Backends: backends}).recentRequests(); l7 && total > 0 {
		return func(b Backend) float64 { return float64(b.RecentRequests) / float64(total) }
	}
	if total := totalLoad(backends); total > 0 {
		return func(b Backend) float64 { return b.Load / total }
	}
	return func(b Backend) float64 { return b.Share }
}

func totalLoad(backends []Backend) (total float64) {
	for _, b := range backends {
		total += b.Load
	}
	return total
}

// bar draws a share as a bar and a percentage. If wide is set, the percentage has room for three digits.
func bar(share float64, wide bool) string {
	const length = 10
	full, digits := int(math.Round(share*length)), 2
	if share > 0 {
		full = min(max(full, 1), length)
	}
	if wide {
		digits = 3
	}
	return fmt.Sprintf("%s%s %*.0f%%", strings.Repeat("█", full), strings.Repeat("░", length-full), digits, share*100)
}

func (b Backend) resetIn(now time.Time) string {
	return fmt.Sprint("reset in ", max(b.ResetAt.Sub(now), 0).Round(time.Second))
}

// reasonWithAge returns the backend's Reason, followed by how long the backend has been in its state. After a reason that
// ends in a duration of its own, such as "no answer in 5s", the age gets a separate clause.
func (b Backend) reasonWithAge(age time.Duration) string {
	lastWord := b.Reason[strings.LastIndexByte(b.Reason, ' ')+1:]
	if d, err := time.ParseDuration(lastWord); err == nil && d > 0 {
		return fmt.Sprintf("%s; %s for %v", b.Reason, b.shownState(), age)
	}
	return fmt.Sprintf("%s for %v", b.Reason, age)
}

// why returns the text of the WHY column, which is empty for a healthy backend.
func why(b Backend, now time.Time) string {
	age := now.Sub(b.Since).Truncate(time.Second)
	switch {
	case b.State == "ready" && b.failing != "":
		return b.failing
	case b.State == "ready" && b.SourceBlocked:
		return b.Reason
	case b.Standby:
		return "backup, on standby"
	case b.State == "ready" && b.EffectiveWeight < float64(b.Weight):
		return fmt.Sprintf("slow start, at %.0f%% of its weight", 100*b.EffectiveWeight/float64(b.Weight))
	case b.State == "ready" && b.Backup:
		return "backup, in use"
	case b.State == "ready":
		return ""
	case b.State == "down":
		return fmt.Sprintf("%s; reset %v ago", b.Reason, age)
	case b.FailOpen:
		return b.reasonWithAge(age) + "; in use by fail-open"
	case !b.ResetAt.IsZero() && b.Connections > 0:
		return b.reasonWithAge(age) + "; " + b.resetIn(now)
	default:
		return b.reasonWithAge(age)
	}
}
