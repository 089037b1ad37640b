package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The most that the short text shows of what comes from Ingresses.
const (
	shortRoutes = 30
	shortPools  = 10
	shortLines  = 10
)

// most returns how many of n items to show.
func (p page) most(n, short int) int {
	if p.all {
		return n
	}
	return min(n, short)
}

// leftOut is empty if nothing was.
func leftOut(n int, noun string) string {
	if n == 0 {
		return ""
	}
	return "and " + quantity(n, "more "+noun) + "; `lbd status --all` shows them\n"
}

// ingressText sums up the Ingresses, and says what is wrong with any.
func (p page) ingressText() string {
	i := p.Ingress
	var text strings.Builder
	fmt.Fprintf(&text, "ingress  %s, %d unserved", quantity(i.Ingresses, "Ingress"), len(i.Unserved))
	if !i.Listed && i.Ingresses == 0 {
		text.WriteString("; the API has yet to list them")
	} else if !i.Listed {
		text.WriteString("; the API has yet to list them, so these are the last that lbd knew")
	}
	text.WriteString("\n")

	var lines []string
	unserved := map[string]bool{}
	for _, u := range i.Unserved {
		lines, unserved[u.Ingress] = append(lines, "Ingress "+u.Ingress+" is not served: "+u.Cause), true
	}
	for _, problem := range i.Problems {
		if problem.Kind != "Ingress" || !unserved[problem.Object] {
			lines = append(lines, problem.Kind+" "+problem.Object+": "+problem.Message)
		}
	}
	shown := p.most(len(lines), shortLines)
	for _, line := range lines[:shown] {
		text.WriteString(line + "\n")
	}
	return text.String() + leftOut(len(lines)-shown, "problem")
}

// foremost returns the n items that come first by rank, in the order that they had.
func foremost[T any](items []T, n int, rank func(a, b T) int) []T {
	order := make([]int, len(items))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return rank(items[a], items[b]) })
	slices.Sort(order[:n])
	kept := make([]T, n)
	for i := range kept {
		kept[i] = items[order[i]]
	}
	return kept
}

// trueFirst orders two conditions.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// fewRoutes keeps all but the Ingresses' routes, and of those the ones with a
// canary and then the busiest.
func (p page) fewRoutes(rows []routeRow) []routeRow {
	others := len(slices.DeleteFunc(slices.Clone(rows), routeRow.ofIngress))
	return foremost(rows, others+p.most(len(rows)-others, shortRoutes), func(a, b routeRow) int {
		return cmp.Or(trueFirst(!a.ofIngress(), !b.ofIngress()), trueFirst(a.Canary != nil, b.Canary != nil), cmp.Compare(b.requests, a.requests))
	})
}

func (r routeRow) ofIngress() bool { return r.Source == FromIngress }

// ingressPools lays out each once, since several services may share it. Those with a
// backend that is not ready go first, and then the busiest.
func (p page) ingressPools(now time.Time) (sections []string) {
	pools := slices.DeleteFunc(slices.Clone(p.Pools), func(pool Pool) bool { return pool.Source != FromIngress })
	shown := foremost(pools, p.most(len(pools), shortPools), func(a, b Pool) int {
		return cmp.Or(trueFirst(a.troubled(), b.troubled()), cmp.Compare(b.recentRequests(), a.recentRequests()))
	})
	for _, pool := range shown {
		heading := pool.l7Heading()
		if pool.Removed {
			heading = "pool " + pool.Name + "  no Ingress names it any longer\n"
		}
		if len(pool.Backends) > 0 {
			heading += table(pool.Backends, true, now)
		}
		sections = append(sections, heading)
	}
	if len(shown) < len(pools) {
		sections = append(sections, leftOut(len(pools)-len(shown), "pool"))
	}
	return sections
}

func (p Pool) troubled() bool {
	return len(p.Backends) == 0 || slices.ContainsFunc(p.Backends, func(b Backend) bool { return b.State != "ready" })
}

func (p Pool) recentRequests() (n uint64) {
	for i := range p.Backends {
		n += p.Backends[i].RecentRequests
	}
	return n
}
