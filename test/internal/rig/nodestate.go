package rig

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/google/go-cmp/cmp"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// NodeState lists all that lbd could change on its node, a line each.
type NodeState []string

// NodeState takes a snapshot of the node's addresses, routes, programs, mounts and files.
func (r *Rig) NodeState() NodeState {
	r.T.Helper()
	var f NodeState
	Check(r.T, r.Node.Do(func() error {
		return errors.Join(f.addLinks(), f.addRoutes(), f.addSocketLookups(), f.addMounts(r.Dir), f.addFiles(r.Dir))
	}))
	slices.Sort(f)
	return f
}

// ExpectNodeState checks that the node is as in an earlier snapshot.
func (r *Rig) ExpectNodeState(want NodeState) {
	r.T.Helper()
	if diff := cmp.Diff(want, r.NodeState()); diff != "" {
		r.T.Errorf("the node changed (-before +after):\n%s", diff)
	}
}

func (f *NodeState) addf(format string, args ...any) {
	*f = append(*f, fmt.Sprintf(format, args...))
}

func (f *NodeState) addLinks() error {
	links, err := netlink.LinkList()
	for _, l := range links {
		err = errors.Join(err, f.addAddresses(l), f.addAttachments(l))
	}
	return err
}

func (f *NodeState) addAddresses(l netlink.Link) error {
	addresses, addressErr := netlink.AddrList(l, netlink.FAMILY_ALL)
	for _, a := range addresses {
		f.addf("address %s on %s", a.IPNet, l.Attrs().Name)
	}
	neighbours, neighbourErr := netlink.NeighList(l.Attrs().Index, netlink.FAMILY_ALL)
	for _, n := range neighbours {
		// Dynamic entries come and go with traffic, so they are left out.
		if n.State&netlink.NUD_PERMANENT != 0 || n.FlagsExt&netlink.NTF_EXT_MANAGED != 0 {
			f.addf("neighbour %s on %s", n.IP, l.Attrs().Name)
		}
	}
	return errors.Join(addressErr, neighbourErr)
}

func (f *NodeState) addAttachments(l netlink.Link) error {
	name := l.Attrs().Name
	if xdp := l.Attrs().Xdp; xdp != nil && xdp.Attached {
		f.addf("XDP program %d on %s", xdp.ProgId, name)
	}
	qdiscs, qdiscErr := netlink.QdiscList(l)
	for _, q := range qdiscs {
		f.addf("qdisc %s on %s", q.Type(), name)
	}
	filters, filterErr := netlink.FilterList(l, netlink.HANDLE_MIN_INGRESS)
	for _, filter := range filters {
		if bpf, ok := filter.(*netlink.BpfFilter); ok {
			f.addf("tc program %d on %s", bpf.Id, name)
		}
	}
	tcxErr := f.addPrograms(l.Attrs().Index, ebpf.AttachTCXIngress)
	if errors.Is(tcxErr, unix.EINVAL) { // Linux has tcx from 6.6.
		tcxErr = nil
	}
	return errors.Join(qdiscErr, filterErr, tcxErr)
}

func (f *NodeState) addSocketLookups() error {
	ns, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer ns.Close()
	return f.addPrograms(int(ns.Fd()), ebpf.AttachSkLookup)
}

func (f *NodeState) addPrograms(target int, hook ebpf.AttachType) error {
	result, err := link.QueryPrograms(link.QueryOptions{Target: target, Attach: hook})
	if err != nil {
		return err
	}
	for _, program := range result.Programs {
		f.addf("%s program %d", hook, program.ID)
	}
	return nil
}

func (f *NodeState) addRoutes() error {
	routes, err := netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	for _, route := range routes {
		f.addf("route to %s via %s in table %d", route.Dst, route.Gw, route.Table)
	}
	return err
}

func (f *NodeState) addMounts(dir string) error {
	mounts, err := os.ReadFile("/proc/self/mounts")
	for mount := range strings.Lines(string(mounts)) {
		if strings.Contains(mount, dir) {
			f.addf("mount %s", strings.TrimSpace(mount))
		}
	}
	return err
}

// addFiles covers stateDir and the pins. The inode tells a replacement apart.
func (f *NodeState) addFiles(dir string) error {
	return filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			f.addf("file %s, %v, inode %d", strings.TrimPrefix(path, dir), info.Mode(), info.Sys().(*syscall.Stat_t).Ino)
		}
		return err
	})
}

// ExpectRefusal checks that cmd exits with status 1, prints each of want, and leaves the node unchanged.
func (r *Rig) ExpectRefusal(cmd *exec.Cmd, want ...string) {
	r.T.Helper()
	before := r.NodeState()
	output, exitStatus := r.Run(cmd)
	r.T.Logf("lbd said: %s", strings.TrimSpace(output))
	if exitStatus != 1 {
		r.T.Errorf("exit status %d, want 1", exitStatus)
	}
	for _, part := range want {
		if !strings.Contains(output, part) {
			r.T.Errorf("the error does not mention %q", part)
		}
	}
	r.ExpectNodeState(before)
}

// RemoveServedList removes the list of served addresses, which a detach must keep.
func (r *Rig) RemoveServedList() {
	r.T.Helper()
	Check(r.T, os.Remove(filepath.Join(r.Config.StateDir, "served.json")))
}
