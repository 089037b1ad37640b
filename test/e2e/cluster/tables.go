package cluster

import (
	"fmt"
	"maps"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/test/internal/rig"
)

// flowTable maps each client's address and port to its backend.
type flowTable map[string]string

func tableOf(cs rig.Conns) flowTable {
	tableOf := flowTable{}
	for _, c := range cs {
		tableOf[c.LocalAddr().String()] = c.Backend
	}
	return tableOf
}

// listsFlows returns nil if the node lists exactly these connections, each with its backend.
func listsFlows(n *rig.SiteNode, cs rig.Conns) error {
	n.T.Helper()
	names := map[netip.Addr]string{}
	for _, m := range n.Site.Config.Members {
		names[netip.MustParseAddr(m.IP)] = strings.TrimSuffix(m.Name, "-v6")
	}
	flows, got, want := n.Flows("service"), flowTable{}, tableOf(cs)
	for _, flow := range flows {
		got[flow.Client.String()] = names[flow.Backends[0].Address.Addr()]
	}
	if len(flows) == len(want) && maps.Equal(got, want) {
		return nil
	}
	return fmt.Errorf("%s lists %d flows for %d connections; it lacks %s, and should not have %s",
		n, len(flows), len(want), want.without(got), got.without(want))
}

// without describes the entries that another table lacks.
func (f flowTable) without(other flowTable) string {
	var rest []string
	for client, backend := range f {
		if other[client] != backend {
			rest = append(rest, client+" to "+backend)
		}
	}
	return strconv.Itoa(len(rest)) + " " + fmt.Sprint(rest[:min(len(rest), 3)])
}

// awaitTables waits until each node lists just these connections.
func awaitTables(limit time.Duration, cs rig.Conns, nodes ...*rig.SiteNode) {
	for _, n := range nodes {
		n.T.Helper()
		eventually.Succeeds(n.T, limit, func() error {
			err := listsFlows(n, cs)
			if err != nil {
				time.Sleep(300 * time.Millisecond) // Each check starts a program.
			}
			return err
		})
	}
}

// copyCount returns how many of the node's flows are copies from another node.
func copyCount(n *rig.SiteNode) int {
	n.T.Helper()
	return n.Status().Sync.Copies
}
