package daemon

import (
	"context"
	"log/slog"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/sleep"
	"github.com/lbd/lbd/internal/statefile"
	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/pkg/maps"
)

const (
	servedVersion = 1
	// maxServed bounds the record. Those that left the config longest ago make way.
	maxServed = 4 * limit.Frontends
)

// listener is what a service is known by, since its name may change.
type listener struct {
	Protocol l4.Protocol    `json:"protocol"`
	Address  netip.AddrPort `json:"address"`
}

// forwardedListeners returns those of a service whose packets lbd takes before the firewall
// sees them.
func forwardedListeners(node config.Node, s model.Service) (listeners []listener) {
	for _, address := range s.Listen {
		if node.Hook != l4.HookUserspace && !address.Addr().IsLoopback() {
			listeners = append(listeners, listener{s.Protocol, address})
		}
	}
	return listeners
}

type servedContent struct {
	Version int `json:"version"`
	// Listeners has the latest last.
	Listeners []listener `json:"listeners"`
	// Unlisted is set if the node has served, but there is no record of which listeners.
	Unlisted bool `json:"unlisted,omitempty"`
}

// servedRecord holds the listeners that the kernel's data path has served on this node.
// It is kept in stateDir, so that no firewall gets a running service refused.
type servedRecord struct {
	servedContent
	file statefile.File[servedContent]
	// unread says why the file could not be read, until it has been set aside.
	unread           error
	unsaved, failing bool
}

func servedFileIn(stateDir string) statefile.File[servedContent] {
	return statefile.File[servedContent]{Path: filepath.Join(stateDir, "served.json"), Version: servedVersion}
}

// loadServed joins what the file and the pinned maps say. It changes nothing.
//
// A node may have served without leaving a list: the first release kept none, and a file
// can be damaged. Its pinned maps then tell. After a reboot they are gone too, and the
// next config that starts is taken for the one that ran before.
func loadServed(dirs config.Dirs) *servedRecord {
	r := &servedRecord{file: servedFileIn(dirs.StateDir)}
	r.servedContent, r.unread = r.file.Read()
	if r.unread != nil || pinRecordIn(dirs.StateDir).isOnlyProofOfServing() {
		r.Unlisted, r.unsaved = true, true
	}
	r.Version = servedVersion

	tcp, udp, _ := maps.Listeners(dirs.PinDir) // maps that cannot be read prove nothing
	var pinned []listener
	for _, address := range tcp {
		pinned = append(pinned, listener{l4.TCP, address})
	}
	for _, address := range udp {
		pinned = append(pinned, listener{l4.UDP, address})
	}
	r.add(pinned)
	return r
}

// mayHaveServed reports whether l is in the list. It is true of every listener if the node
// has served without leaving a list.
func (r *servedRecord) mayHaveServed(l listener) bool {
	return r.Unlisted || slices.Contains(r.Listeners, l)
}

// add takes all the listeners that the node serves at one time. Unless there are none, it
// also clears Unlisted, since they are now the best account of what the node has served.
func (r *servedRecord) add(current []listener) {
	anyNew := slices.ContainsFunc(current, func(l listener) bool { return !slices.Contains(r.Listeners, l) })
	if len(current) == 0 || !anyNew && !r.Unlisted {
		return
	}
	all := append(slices.DeleteFunc(r.Listeners, func(l listener) bool { return slices.Contains(current, l) }), current...)
	r.Listeners = all[max(0, len(all)-maxServed):]
	r.Unlisted, r.unsaved = false, true
}

// save writes what is new. It first sets aside a file that could not be read, and returns its new path.
func (r *servedRecord) save() (aside string, err error) {
	if !r.unsaved {
		return "", nil
	}
	if r.unread != nil {
		if aside, err = r.file.SetAside(); err != nil {
			return "", err
		}
		r.unread = nil
	}
	err = r.file.Write(r.servedContent)
	r.unsaved = err != nil
	return aside, err
}

// record adds the listeners of a config that is in force. A full disk does not undo
// that, so a failure to save is only logged.
func (r *servedRecord) record(cfg *config.Config, log *slog.Logger) {
	var current []listener
	for _, s := range cfg.Services {
		current = append(current, forwardedListeners(cfg.Node, s)...)
	}
	if len(current) > 0 {
		r.add(current)
		r.flush(log)
	}
}

func (r *servedRecord) flush(log *slog.Logger) {
	unread := r.unread
	aside, err := r.save()
	if aside != "" {
		log.Warn("set aside a list of served addresses that this lbd could not read, and began a new one", "file", aside, "error", unread)
	}
	switch {
	case err != nil && !r.failing:
		log.Error("cannot save the list of served addresses; will keep trying, since after a reboot a firewall could get a service without allow refused", "error", err)
	case err == nil && r.failing:
		log.Info("the list of served addresses is saved again")
	}
	r.failing = err != nil
}

// retryServed saves the record once the disk has room. After a handover the file is the successor's.
func (d *daemon) retryServed(ctx context.Context) {
	for sleep.For(ctx, saveRetry) == nil {
		if d.lockForChange() != nil {
			return
		}
		if d.served.failing {
			d.served.flush(d.log)
		}
		d.reloading.Unlock()
	}
}
