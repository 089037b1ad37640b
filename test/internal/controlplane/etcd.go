package controlplane

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/lbd/lbd/internal/lab"
)

const etcdPatience = time.Minute

// Etcd is a cluster of one member. It is not safe for concurrent use.
type Etcd struct {
	host         *lab.Host
	address, dir string

	// Both are nil while it is stopped.
	member *embed.Etcd
	api    *grpc.Server
}

func newEtcd(options Options) *Etcd {
	return &Etcd{
		host:    options.EtcdHost,
		address: net.JoinHostPort(options.EtcdIP, "2379"),
		dir:     filepath.Join(options.Dir, "etcd"),
	}
}

// Start starts etcd with the data that it had, and returns once it serves.
func (e *Etcd) Start() error {
	if err := e.start(); err != nil {
		e.Stop()
		return fmt.Errorf("start etcd: %w", err)
	}
	return nil
}

func (e *Etcd) start() (err error) {
	config := embed.NewConfig()
	config.Dir, config.UnsafeNoFsync, config.LogLevel = e.dir, true, "fatal"
	config.TickMs, config.ElectionMs = 20, 100
	config.WatchProgressNotifyInterval = 5 * time.Second // as kubeadm sets it
	// Its own listeners would be outside the lab, and wait for clients to leave.
	config.ListenClientUrls, config.ListenPeerUrls = nil, nil
	if e.member, err = embed.StartEtcd(config); err != nil {
		return err
	}
	select {
	case <-e.member.Server.ReadyNotify():
	case <-time.After(etcdPatience):
		return errors.New("it did not become ready")
	}

	listener, err := e.host.Listen("tcp", e.address)
	if err != nil {
		return err
	}
	pings := grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: config.GRPCKeepAliveMinTime})
	api := v3rpc.Server(e.member.Server, nil, nil, pings, grpc.WaitForHandlers(true))
	e.api = api
	go func() { _ = api.Serve(listener) }() // It ends with Stop.
	return nil
}

// Stop cuts etcd's connections at once, and refuses new ones.
func (e *Etcd) Stop() {
	if e.api != nil {
		e.api.Stop()
	}
	if e.member != nil {
		e.member.Close()
	}
	e.api, e.member = nil, nil
}
