package daemon

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/statefile"
)

const (
	memoryVersion = 1
	saveRetry     = 5 * time.Second
	// maxServers is well over the size of a control plane, and few enough to try in turn.
	maxServers = 16
)

// memory is what the API last said, as far as lbd acts on that without the API.
// It is kept in stateDir for a start in an outage.
type memory struct {
	// These belong to whoever holds the controller's lock. Their slices never change.
	drains    map[string][]kube.Drain // by namespace
	endpoints map[model.Endpoints][]model.Endpoint
	// servers holds those that were discovered in kubernetes.pool, the latest last.
	servers []netip.AddrPort
	unsaved bool
	// changed has a value when unsaved may be set.
	changed chan struct{}

	saving sync.Mutex // guards the rest, and comes before the controller's lock
	file   statefile.File[memoryContent]
	// foreign is set while the file holds what this lbd could not read.
	foreign bool
	failing bool
	// lent is set while the file is a successor's to write.
	lent bool
}

type memoryContent struct {
	Version int `json:"version"`
	// Drains is by namespace.
	Drains   map[string][]kube.Drain `json:"drains"`
	Services []rememberedService     `json:"services"`
	Servers  []netip.AddrPort        `json:"servers,omitempty"`
}

type rememberedService struct {
	Namespace string           `json:"namespace"`
	Name      string           `json:"name"`
	Port      string           `json:"port"`
	Endpoints []model.Endpoint `json:"endpoints"`
}

func newMemory() *memory {
	return &memory{drains: map[string][]kube.Drain{}, endpoints: map[model.Endpoints][]model.Endpoint{}, changed: make(chan struct{}, 1)}
}

// load reads what an earlier process kept. After an error, m is usable and empty.
func (m *memory) load(stateDir string) error {
	m.file = statefile.File[memoryContent]{Path: filepath.Join(stateDir, "kubernetes.json"), Version: memoryVersion}
	content, err := m.file.Read()
	m.foreign = err != nil
	maps.Copy(m.drains, content.Drains)
	m.servers = content.Servers
	for _, s := range content.Services {
		m.endpoints[model.Endpoints{Namespace: s.Namespace, Service: s.Name, Port: s.Port}] = s.Endpoints
	}
	return err
}

func (m *memory) touch() {
	m.unsaved = true
	nudge(m.changed)
}

func (m *memory) setDrains(namespace string, drains []kube.Drain) {
	if !slices.Equal(m.drains[namespace], drains) {
		m.drains[namespace] = drains
		m.touch()
	}
}

func (m *memory) setEndpoints(source model.Endpoints, endpoints []model.Endpoint) {
	if old, known := m.endpoints[source]; !known || !slices.Equal(old, endpoints) {
		m.endpoints[source] = endpoints
		m.touch()
	}
}

// addServer makes room by forgetting one that is not among current.
func (m *memory) addServer(address netip.AddrPort, current func(netip.AddrPort) bool) {
	if slices.Contains(m.servers, address) {
		return
	}
	servers := slices.Clone(m.servers)
	if len(servers) >= maxServers {
		i := slices.IndexFunc(servers, func(a netip.AddrPort) bool { return !current(a) })
		if i < 0 {
			return
		}
		servers = slices.Delete(servers, i, i+1)
	}
	servers = append(servers, address)
	m.servers = servers
	m.touch()
}

// narrow forgets what no pool follows any longer, since it would go out of date.
func (m *memory) narrow(pools []model.Pool) {
	before := len(m.drains) + len(m.endpoints)
	namespaces, sources := map[string]bool{}, map[model.Endpoints]bool{}
	for _, p := range pools {
		if p.Lease != nil {
			namespaces[p.Lease.Namespace] = true
		}
		if p.Endpoints != nil {
			sources[*p.Endpoints] = true
		}
	}
	maps.DeleteFunc(m.drains, func(namespace string, _ []kube.Drain) bool { return !namespaces[namespace] })
	maps.DeleteFunc(m.endpoints, func(source model.Endpoints, _ []model.Endpoint) bool { return !sources[source] })
	if len(m.drains)+len(m.endpoints) < before {
		m.touch()
	}
}

func (m *memory) content() memoryContent {
	content := memoryContent{Version: memoryVersion, Drains: maps.Clone(m.drains), Servers: m.servers}
	for source, endpoints := range m.endpoints {
		content.Services = append(content.Services, rememberedService{source.Namespace, source.Service, source.Port, endpoints})
	}
	slices.SortFunc(content.Services, func(a, b rememberedService) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Port, b.Port))
	})
	return content
}

// keepMemory saves each change until ctx ends. It writes outside the lock, so a
// slow disk delays no decision.
func (c *controller) keepMemory(ctx context.Context) {
	ticker := time.NewTicker(saveRetry)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-c.memory.changed:
		case <-ticker.C:
		}
		c.saveMemory()
	}
}

func (c *controller) saveMemory() {
	m := c.memory
	m.saving.Lock()
	defer m.saving.Unlock()
	if m.lent {
		return
	}
	c.mu.Lock()
	content, due := m.content(), m.unsaved || m.failing
	m.unsaved = false
	c.mu.Unlock()
	if !due {
		return
	}
	err := c.setAsideForeign()
	if err == nil {
		err = m.file.Write(content)
	}
	switch {
	case err != nil && !m.failing:
		c.log.Error("cannot save what the Kubernetes API said, which a start without the API needs; will keep trying", "error", err)
	case err == nil && m.failing:
		c.log.Info("what the Kubernetes API said is saved again")
	}
	m.failing = err != nil
}

// lendMemory saves it for a successor, and then leaves the file alone.
func (c *controller) lendMemory() {
	c.saveMemory()
	c.memory.saving.Lock()
	defer c.memory.saving.Unlock()
	c.memory.lent = true
}

func (c *controller) reclaimMemory() {
	c.memory.saving.Lock()
	defer c.memory.saving.Unlock()
	c.memory.lent = false
}

func (c *controller) setAsideForeign() error {
	m := c.memory
	if !m.foreign {
		return nil
	}
	aside, err := m.file.SetAside()
	if err != nil {
		return err
	}
	if aside != "" {
		c.log.Warn("set aside a file that this lbd could not read", "file", aside)
	}
	m.foreign = false
	return nil
}
