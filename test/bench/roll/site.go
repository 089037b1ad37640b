package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/lbd/lbd/internal/lab"
	"github.com/lbd/lbd/test/internal/controlplane"
	"github.com/lbd/lbd/test/internal/fleet"
)

const (
	servers = 3
	vip     = "10.0.0.100"
	address = vip + ":" + controlplane.Port

	// patience bounds the start or the stop of a program.
	patience = 2 * time.Minute
)

// site is one network segment with a control plane, a node for the balancer and
// a host for the clients. Each row gets a new one.
type site struct {
	dir          string
	lab          *lab.Lab
	node, client *lab.Host
	plane        *controlplane.Plane
	meter        *fleet.Meter
}

func serverName(i int) string { return fmt.Sprint("cp-", i+1) }

// build returns once the servers are ready. Close the site even if it fails.
func (s *site) build(ctx context.Context, flags []string) (err error) {
	lan := s.lab.Segment("lan")
	join := func(name, ip string) *lab.Host {
		host := s.lab.Host(name)
		lan.Join(host, "eth0", ip+"/24")
		return host
	}
	const etcdIP = "10.0.0.3"
	s.node, s.client = join("node", "10.0.0.1"), join("client", "10.0.0.2")
	if s.plane, err = controlplane.New(controlplane.Options{Dir: s.dir, EtcdHost: join("etcd", etcdIP), EtcdIP: etcdIP}); err != nil {
		return err
	}
	policy, err := s.write("audit.yaml", fleet.AuditPolicy)
	if err != nil {
		return err
	}

	var logs []string
	for i := range servers {
		ip, log := fmt.Sprint("10.0.0.", 11+i), filepath.Join(s.dir, serverName(i)+".audit")
		server, err := s.plane.AddServer(join(serverName(i), ip), ip, slices.Concat(flags, fleet.AuditFlags(policy, log))...)
		if err != nil {
			return err
		}
		if err := server.Start(); err != nil {
			return err
		}
		logs = append(logs, log)
	}
	s.meter = fleet.NewMeter(logs...)
	for i := range servers {
		if err := s.awaitReady(ctx, i); err != nil {
			return err
		}
	}
	return nil
}

func (s *site) close() error {
	if s.plane != nil {
		s.plane.Close()
	}
	return s.lab.Close()
}

func (s *site) awaitReady(ctx context.Context, server int) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return s.plane.Servers[server].AwaitReady(ctx)
}

func (s *site) write(name, content string) (path string, err error) {
	path = filepath.Join(s.dir, name)
	return path, os.WriteFile(path, []byte(content), 0o600)
}
