package main

import (
	"errors"
	"fmt"
	"net/netip"
	"net/rpc"
	"os"
	"os/exec"
	"syscall"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/pkg/l4"
)

// node is the handle on an [Agent].
type node struct {
	host    *lab.Host
	process *lab.Process
	agent   *rpc.Client
	listen  netip.AddrPort
}

// cluster is a switch for the nodes' sync traffic.
type cluster struct {
	*lab.Lab
	lan   *lab.Segment
	setup Setup
	nodes byte
}

func newCluster(setup Setup) *cluster {
	l := lab.New()
	return &cluster{Lab: l, lan: l.Segment("sync"), setup: setup}
}

// startNode returns a node with an empty table. It ends with the cluster.
func (c *cluster) startNode() (*node, error) {
	c.nodes++
	addr := netip.AddrFrom4([4]byte{10, 1, 0, c.nodes})
	n := &node{host: c.Host(fmt.Sprint("node", c.nodes)), listen: netip.AddrPortFrom(addr, 7946)}
	c.lan.Join(n.host, "sync", addr.String()+"/24")

	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = append(os.Environ(), nodeVariable+"=1"), os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	in, errIn := cmd.StdinPipe()
	out, errOut := cmd.StdoutPipe()
	err := errors.Join(errIn, errOut)
	if err == nil {
		n.process, err = n.host.Start(cmd)
	}
	if err != nil {
		return nil, fmt.Errorf("start a node: %w", err)
	}
	n.agent = rpc.NewClient(pipes{out, in})
	return n, n.call("Open", c.setup, nil)
}

func (n *node) call(method string, argument, result any) error {
	if err := n.agent.Call("Agent."+method, argument, result); err != nil {
		return fmt.Errorf("%v: %w", n.host, err)
	}
	return nil
}

func (n *node) stop() error { return errors.Join(n.agent.Close(), n.process.Wait()) }

func (n *node) syncWith(peer *node) error {
	return n.call("Sync", l4.SyncOptions{Listen: n.listen, Peers: []netip.AddrPort{peer.listen}, Key: []byte("a key for one benchmark")}, nil)
}

func (n *node) read() (r Reading, _ error) {
	err := n.call("Read", true, &r)
	return r, err
}

// checkCopies stops n's sync, so that no later round can repair its table, and compares that table with
// the sender's.
func (n *node) checkCopies(carrier *node, flows int) error {
	var have, want Digest
	if err := errors.Join(n.call("Sync", l4.SyncOptions{}, nil), n.call("Digest", true, &have), carrier.call("Digest", true, &want)); err != nil {
		return err
	}
	if want.Flows != flows || want.Copies != 0 || have != (Digest{flows, flows, want.Sum}) {
		return fmt.Errorf("the tables differ: of %d open flows, the sender has %+v and the receiver %+v", flows, want, have)
	}
	return nil
}
