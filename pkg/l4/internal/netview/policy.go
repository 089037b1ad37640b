package netview

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/pkg/l4/internal/dump"
)

// defaultTablePriority is that of IPv4's last built-in rule.
const defaultTablePriority = 32767

// hasPolicy reports whether a rule of the family could steer an unmarked packet
// away from the main table.
func hasPolicy(family int) (bool, error) {
	rules, err := dump.Whole(func() ([]netlink.Rule, error) { return netlink.RuleList(family) })
	if errors.Is(err, unix.EAFNOSUPPORT) || errors.Is(err, unix.EOPNOTSUPP) {
		return false, nil // The kernel lacks the family, or policy routing.
	}
	if err != nil {
		return false, fmt.Errorf("list routing rules: %w", err)
	}
	return slices.ContainsFunc(rules, mayBypassMainTable), nil
}

// mayBypassMainTable is cautious: it rules out a match only for a rule that needs a packet mark.
func mayBypassMainTable(rule netlink.Rule) bool {
	mark := rule.Mark
	if rule.Mask != nil {
		mark &= *rule.Mask
	}
	switch {
	case mark != 0 && !rule.Invert:
		return false
	case rule.Table == unix.RT_TABLE_DEFAULT:
		return rule.Priority != defaultTablePriority
	default:
		return rule.Table != unix.RT_TABLE_LOCAL && rule.Table != unix.RT_TABLE_MAIN
	}
}
