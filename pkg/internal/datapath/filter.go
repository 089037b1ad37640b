package datapath

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A classic tc filter is known by its priority and handle. These are lbd's.
const filterPriority, filterHandle = 0x1bd, 0x1bd

func clsact(index int) *netlink.Clsact {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}}
}

func filter(index int) netlink.FilterAttrs {
	return netlink.FilterAttrs{
		LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS,
		Priority: filterPriority, Handle: filterHandle, Protocol: unix.ETH_P_ALL,
	}
}

// addFilter attaches program as a tc filter, or swaps it in.
func (d *pinDir) addFilter(index int, program *ebpf.Program) error {
	err := netlink.QdiscAdd(clsact(index))
	if err == nil {
		err = os.MkdirAll(d.link(linkQdisc, index), 0o700)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a clsact qdisc: %w", err)
	}

	if err := os.MkdirAll(d.link(linkFilter, index), 0o700); err != nil {
		return err
	}
	return netlink.FilterReplace(&netlink.BpfFilter{FilterAttrs: filter(index), Fd: program.FD(), Name: "lbd", DirectAction: true})
}

// removeFilter also removes the qdisc, if lbd added it and no one else uses it.
func (d *pinDir) removeFilter(index int) error {
	if exists(d.link(linkFilter, index)) {
		if err := netlink.FilterDel(&netlink.BpfFilter{FilterAttrs: filter(index), Fd: -1}); !isGone(err) {
			return fmt.Errorf("remove the tc filter: %w", err)
		}
	}
	if exists(d.link(linkQdisc, index)) && !hasFilters(index) {
		if err := netlink.QdiscDel(clsact(index)); !isGone(err) {
			return fmt.Errorf("remove the clsact qdisc: %w", err)
		}
	}
	return errors.Join(os.RemoveAll(d.link(linkFilter, index)), os.RemoveAll(d.link(linkQdisc, index)))
}

// isGone accepts the kernel's words for a missing filter, device and qdisc.
func isGone(err error) bool {
	return err == nil || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.EINVAL)
}

func hasFilters(index int) bool {
	device := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}
	for _, parent := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		if filters, err := netlink.FilterList(device, parent); err != nil || len(filters) > 0 {
			return true
		}
	}
	return false
}
