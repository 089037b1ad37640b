package l4

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/lbd/lbd/internal/wire"
	"github.com/lbd/lbd/pkg/l4/internal/netview"
	"github.com/lbd/lbd/pkg/l4/internal/relay"
	"github.com/lbd/lbd/pkg/maps"
)

// kernelForwarder forwards with the BPF data path, at XDP or tc. It steers to the proxy only the
// connections that the kernel cannot forward.
type kernelForwarder struct {
	balancer *Balancer
	opts     Options
	maps     *maps.Maps
	sender   *wire.Sender
	// inherited holds the targets that an earlier process left pinned.
	inherited map[maps.Listener][]maps.Target
	ephemeral PortRange

	// started is true once the loaded programs have been told to expire flows and steer local connections.
	started       bool
	ports         map[int]*port // by interface index
	pendingResets map[maps.TargetKey]pendingReset
	ended         endedFlowDetails
	// unresolved holds the next hops that do not answer ARP or NDP.
	unresolved map[netview.Hop]unresolved
	// migrationWait is the backoff after a failed migration, and migrateAt is when the next attempt is due.
	migrationWait time.Duration
	migrateAt     time.Time

	// suspended is set while another process writes the counts of proxied connections. It has a
	// lock of its own, since the proxy does not hold the Balancer's.
	suspendedMu sync.Mutex
	suspended   bool
}

func openKernel(b *Balancer, locks []*os.File) (*kernelForwarder, error) {
	first, last, err := netview.EphemeralPorts()
	if err != nil {
		return nil, err
	}
	loaded, err := maps.Open(maps.Options{PinDir: b.opts.PinDir, MaxFlows: b.opts.MaxFlows, Locks: locks, Transient: b.opts.Transient})
	if err != nil {
		return nil, err
	}
	if b.addresses.owned, err = loaded.Addresses(); err != nil {
		return nil, errors.Join(err, loaded.Close())
	}
	sender, err := wire.NewSender()
	if errors.Is(err, fs.ErrPermission) {
		err = errors.New("missing privileges: sending resets needs CAP_NET_RAW; run lbd as root, or set node.hook: userspace")
	}
	if err != nil {
		return nil, errors.Join(err, loaded.Close())
	}
	if loaded.Transient() {
		b.addresses.lifetime = leaseTime
		b.opts.Logger.Warn("the bpffs will end with this process or its container, so the addresses will not outlast a stop; to keep them and their connections, mount a bpffs of the host on pinDir",
			"pinDir", b.opts.PinDir)
	}
	return &kernelForwarder{
		balancer: b, opts: b.opts, maps: loaded, sender: sender, inherited: loaded.Targets(), ephemeral: PortRange{first, last},
		ports: map[int]*port{}, pendingResets: map[maps.TargetKey]pendingReset{}, unresolved: map[netview.Hop]unresolved{},
		ended: endedFlowDetails{map[maps.Listener]string{}, resetReasons{}},
	}, nil
}

// close releases the maps and the raw socket. Under [Options.Transient] it also removes the data path and the addresses
// that lbd added, unless a successor has taken them over.
func (k *kernelForwarder) close() error {
	if !k.maps.Transient() || k.balancer.suspended {
		return errors.Join(k.sender.Close(), k.maps.Close())
	}
	// Release the addresses first. Detach removes only those that the maps record, and the records of a killed process
	// ended with its transient maps.
	return errors.Join(k.balancer.addresses.release(nil), k.sender.Close(), k.maps.Close(), Detach(k.opts.PinDir))
}

func (k *kernelForwarder) run(ctx context.Context) {
	b, strays := k.balancer, time.NewTicker(strayInterval)
	defer strays.Stop()
	endings := time.NewTicker(endedFlowsInterval)
	defer endings.Stop()
	defer b.ifApplied(k.logEndedFlows)
	for {
		select {
		case <-ctx.Done():
			return
		case <-strays.C:
			b.ifApplied(func() { b.report("reset unknown connections", k.resetStrays()) })
		case <-endings.C:
			b.ifApplied(k.logEndedFlows)
		case <-b.watcher.Neighbours:
			b.ifApplied(k.followNeighbours)
			b.ifApplied(b.logNewMACs)
			time.Sleep(settleTime)
		case <-b.watcher.Filters:
			b.ifApplied(k.keepFirst)
			time.Sleep(settleTime)
		}
	}
}

func (k *kernelForwarder) followNeighbours() {
	b := k.balancer
	changed, err := b.network.readNeighbours()
	if changed {
		err = k.program(b.network, b.frontends)
	}
	b.reportAndRetry("follow the neighbours", err)
}

func (k *kernelForwarder) upkeep() {
	b := k.balancer
	k.keepFirst()
	k.migrateMaps(false)
	b.network.resolve()
	b.reportAndRetry("follow the silent neighbours", k.followUnresolved(b.network, b.frontends))
	b.report("find silent connections", k.probeSilentFlows(b.sync.options != nil))
	b.report("reset idle connections", k.resetTimedOut())
	b.report("forget the backends of other nodes", b.expirePeerOnly())
	// Repeat the resets, since a flow can open on another CPU just as its backend is marked for reset.
	b.report("reset connections", k.resetFlows(k.unfinishedResets(b.frontends)))
}

func (k *kernelForwarder) locks() []*os.File { return k.maps.Locks() }
func (k *kernelForwarder) suspend()          { k.setSuspended(true) }

// resume rereads the maps. It also forgets which programs are attached, since the other process may have replaced them.
func (k *kernelForwarder) resume() error {
	owned, err := k.maps.Addresses()
	if err := errors.Join(err, k.maps.Reread()); err != nil {
		return err
	}
	a := k.balancer.addresses
	a.owned, k.inherited, k.started, k.ports = owned, k.maps.Targets(), false, map[int]*port{}
	clear(a.announcementsLeft)
	clear(a.announcedMAC)
	k.setSuspended(false)
	return nil
}

func (k *kernelForwarder) setSuspended(suspended bool) {
	k.suspendedMu.Lock()
	defer k.suspendedMu.Unlock()
	k.suspended = suspended
}

func (k *kernelForwarder) setProxied(key maps.TargetKey, connections int) {
	k.suspendedMu.Lock()
	defer k.suspendedMu.Unlock()
	if !k.suspended {
		k.maps.SetRelayed(key, connections)
	}
}

// configureSocket binds the proxy's socket to loopback. A UDP reply from that socket would have the wrong source
// address, so replies go through a raw socket instead. For a wildcard listen address neither applies: the socket is
// bound to the wildcard.
func (k *kernelForwarder) configureSocket(listener maps.Listener, config *relay.Config) {
	config.Unreachable = k.balancer.proxy.unreachableFunc(k.sender, listener.Address)
	if listener.Address.Addr().IsUnspecified() {
		return
	}
	local := netip.IPv6Loopback()
	if listener.Address.Addr().Is4() {
		local = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	config.Address = netip.AddrPortFrom(local, 0)
	config.Reply = func(client netip.AddrPort, payload []byte) {
		_ = k.sender.Send(wire.UDP(listener.Address, client, payload)) // A failure is ordinary UDP loss.
	}
}

func (k *kernelForwarder) steer(listener maps.Listener, socket syscall.Conn) error {
	return k.maps.SetRelay(listener, socket)
}

func (k *kernelForwarder) chosenBackend(listener maps.Listener, client netip.AddrPort) (netip.AddrPort, bool) {
	return k.maps.HandOver(listener, client)
}

func (k *kernelForwarder) unsteer(listener maps.Listener) error { return k.maps.ClearRelay(listener) }
func (k *kernelForwarder) openFlows(key maps.TargetKey) int     { return k.maps.OpenFlows(key) }
func (k *kernelForwarder) counters() (maps.Counters, error)     { return k.maps.Counters() }
func (k *kernelForwarder) flowTable() (*maps.Maps, error)       { return k.maps, nil }

func (k *kernelForwarder) recordAddress(addr netip.Addr, link int) error {
	return k.maps.RecordAddress(addr, link)
}

func (k *kernelForwarder) collect(needSources bool) (map[netip.Addr]bool, error) {
	if !needSources && !k.maps.NeedsCollect() {
		return nil, nil
	}
	return k.maps.Collect()
}

func (k *kernelForwarder) pinnedBackends(listener maps.Listener) (backends []Backend) {
	for _, target := range k.inherited[listener] {
		backends = append(backends, Backend{Address: target.Backend, Weight: target.Weight, Note: target.Note})
	}
	return backends
}
