package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"syscall"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/handover"
	"github.com/lbd/lbd/pkg/l4"
)

// takeOver is start for the new process of a handover. If it fails it tidies
// nothing: all that it holds is the old process's too, which puts it right.
func (d *daemon) takeOver(old *handover.Predecessor, cfg *config.Config, log *slog.Logger) error {
	offer, files, err := old.Greet()
	if err != nil {
		return err
	}
	defer handover.Close(files)
	if err := fitsOffer(cfg.Node, offer); err != nil {
		return err
	}
	d.binary = cmp.Or(offer.Binary, d.binary)
	if err := d.inheritFiles(offer, slices.Clone(files), log); err != nil {
		return err
	}
	if err := checkFirewall(cfg, d.served); err != nil {
		return err
	}

	state, err := old.AwaitTurn()
	if err != nil && !errors.Is(err, handover.ErrGone) {
		return err
	}
	if err := d.balancer.Resume(); err != nil {
		return err
	}
	if err := d.control(cfg, bequest{state}, log); err != nil {
		return err
	}
	d.step() // admits the backends that only the cluster knows of
	if d.wanted.Err() != nil {
		return errors.New("it was told to stop before it had taken over")
	}

	if err = old.AwaitCommit(); errors.Is(err, handover.ErrGone) {
		log.Warn("the old lbd died during the handover; carrying on without it")
		return nil
	}
	return err
}

// fitsOffer refuses the settings to which the old process's files are of no use.
func fitsOffer(node config.Node, offer handover.Offer) error {
	running := node
	running.Hook, running.StateDir, running.PinDir = l4.Hook(offer.Hook), offer.StateDir, offer.PinDir
	var key string
	switch inKernel := node.Hook != l4.HookUserspace; {
	case !sameDir(node.StateDir, running.StateDir):
		key = "stateDir"
	case inKernel != (running.Hook != l4.HookUserspace):
		key = "hook"
	case inKernel && !sameDir(node.PinDir, running.PinDir):
		key = "pinDir"
	default:
		return nil
	}
	return fmt.Errorf("this change of node.%s cannot be made by a handover; %s, or undo the edit", key, wayTo(running, node))
}

func (d *daemon) inheritFiles(offer handover.Offer, files []*os.File, log *slog.Logger) (err error) {
	own := map[string]*os.File{stateDirFile: nil, adminFile: nil, metricsFile: nil}
	files = slices.DeleteFunc(files, func(f *os.File) bool {
		_, isOwn := own[f.Name()]
		if isOwn {
			own[f.Name()] = f
		}
		return isOwn
	})
	if d.socket, err = admin.Inherit(d.node.StateDir, own[stateDirFile], own[adminFile]); err != nil {
		return err
	}
	if offer.Metrics != d.node.Metrics {
		if err = d.listenForMetrics(); errors.Is(err, syscall.EADDRINUSE) && offer.Metrics.Port() == d.node.Metrics.Port() {
			err = fmt.Errorf("node.metrics: %v overlaps %v, which the running lbd holds; restart lbd for that change, or choose another port", d.node.Metrics, offer.Metrics)
		}
	} else if l, inheritErr := net.FileListener(own[metricsFile]); inheritErr != nil {
		err = fmt.Errorf("inherit the metrics socket: %w", inheritErr)
	} else {
		d.metrics = l.(*net.TCPListener)
	}
	if err != nil {
		return err
	}
	return d.openBalancer(files, log)
}
