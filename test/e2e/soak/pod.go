package soak

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/lbd/lbd/test/internal/kubelab"
	"github.com/lbd/lbd/test/internal/rig"
)

// soakPods are the backends of the cluster's routes. lbd does not probe pods, so they are replaced, and never frozen.
var soakPods = []string{"pod1", "pod2", "pod3"}

// soakPod is a backend that runs in the test's process.
type soakPod struct {
	kubelab.Member
	name, records string
	backend       *soakServer
	server        *http.Server
}

func (p *soakPod) start() (err error) {
	if p.backend, err = newSoakServer(p.name, p.records); err != nil {
		return err
	}
	listener, err := p.Host.Listen("tcp", ":"+rig.WebPort)
	if err != nil {
		return err
	}
	server, sockets := p.backend.httpServer(), soakListener{Listener: listener, server: p.backend}
	go func() { _ = server.Serve(sockets) }() // It ends with Close.
	p.server = server
	return nil
}

// terminate stops the pod once lbd no longer uses it.
func (p *soakPod) terminate() error {
	left := make(chan struct{})
	go func(backend *soakServer) {
		backend.leave()
		close(left)
	}(p.backend)
	select {
	case <-left:
		return errors.Join(p.server.Close(), p.backend.records.Close())
	case <-time.After(2 * rig.Patience):
		return fmt.Errorf("%s is terminating, yet it is still in use", p.name)
	}
}
