// Package doctor is `lbd doctor`: it holds this host and the backends to a config
// file, and says how to mend what does not fit. It changes nothing.
package doctor

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/daemon"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

const (
	// patience bounds the whole examination.
	patience = 30 * time.Second
	// sideBySide bounds the sockets that one check has open.
	sideBySide = 256
)

// A check returns nothing if it does not concern the config.
type check struct {
	topic string
	run   func(context.Context, *exam) []finding
}

var checks = []check{
	{"config", checkConfig},
	{"lbd", checkDaemon},
	{"kernel", checkKernel},
	{"privileges", checkPrivileges},
	{"bpffs", checkBPFFS},
	{"driver", checkDrivers},
	{"offloads", checkOffloads},
	{"mtu", checkMTU},
	{"addresses", checkAddresses},
	{"routes", checkRoutes},
	{"firewall", checkFirewall},
	{"nat ports", checkNATPorts},
	{"certificates", checkCertificates},
	{"probes", checkProbes},
	{"dsr", checkDirect(l4.DSR)},
	{"ipip", checkDirect(l4.IPIP)},
	{"sync", checkSync},
	{"kubernetes", checkKubernetes},
	{"ingresses", checkIngresses},
}

// exam is what the checks share, and none of them changes.
type exam struct {
	file string
	*config.Config
	// denied holds the files that the config names and this user cannot read.
	denied []string

	// status is the running lbd's, unless statusErr says why there is none.
	status    admin.Status
	statusErr error

	placement l4.Placement
	network   network
	devices   []device

	// These ask the network, once and at their first call.
	cluster  func() cluster
	backends func() []*backend
	// evictable asks the running lbd in the same way.
	evictable func() evictableFlows
}

// Examine runs every check side by side, for at most 30 seconds. If ctx ends, the
// report is of no use.
func Examine(ctx context.Context, file string) Report {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	e := &exam{file: file}
	var err error
	if e.Config, e.denied, err = config.LoadReadable(file); err != nil {
		return stopAt("config", err)
	}
	e.status, e.statusErr = askDaemon(ctx, e.Node.StateDir)
	if err := e.survey(); err != nil {
		return stopAt("routes", err)
	}
	e.cluster = sync.OnceValue(func() cluster { return e.askCluster(ctx) })
	e.backends = sync.OnceValue(func() []*backend { return e.visitBackends(ctx) })
	e.evictable = sync.OnceValue(func() evictableFlows { return e.countEvictable(ctx) })

	return Report{each(checks, func(c check) section { return section{c.topic, merged(c.run(ctx, e))} })}
}

// stopAt reports an error that leaves nothing to check against.
func stopAt(topic string, err error) Report {
	return Report{[]section{
		{topic, refusals(err)},
		{"the rest", []finding{unchecked("put that right first")}},
	}}
}

// survey learns what the L4 tier would make of this host.
func (e *exam) survey() (err error) {
	if e.placement, err = daemon.Survey(e.Config); err != nil {
		return err
	}
	if e.network, err = readNetwork(); err != nil {
		return err
	}
	// A running lbd also has those that lead to discovered backends.
	for _, attached := range e.status.Interfaces {
		if !slices.Contains(e.placement.Interfaces, attached.Name) {
			e.placement.Interfaces = append(e.placement.Interfaces, attached.Name)
		}
	}
	e.devices = e.readDevices()
	return nil
}

func (e *exam) usesKernel() bool { return e.Node.Hook != l4.HookUserspace }

// forwards reports whether the kernel forwards some of a service's flows in that way.
func (e *exam) forwards(s model.Service, way l4.Forward) bool {
	return e.usesKernel() && !s.OnlyL7() && s.Forward == way
}

// forwardsTo reports whether the kernel forwards to a backend in that way.
func (e *exam) forwardsTo(b *backend, way l4.Forward) bool {
	return slices.ContainsFunc(e.Services, func(s model.Service) bool { return s.Pool == b.pool.Name && e.forwards(s, way) })
}

// forwardsDirectly reports whether a backend holds listen addresses, and replies past lbd.
func (e *exam) forwardsDirectly(b *backend) bool {
	return e.forwardsTo(b, l4.DSR) || e.forwardsTo(b, l4.IPIP)
}

// each calls f for the items side by side, and keeps their order.
func each[T, R any](items []T, f func(T) R) []R {
	results, places := make([]R, len(items)), make(chan struct{}, sideBySide)
	var all sync.WaitGroup
	for i, item := range items {
		places <- struct{}{}
		all.Go(func() {
			results[i] = f(item)
			<-places
		})
	}
	all.Wait()
	return results
}
