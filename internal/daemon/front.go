package daemon

import (
	"context"
	"errors"

	"github.com/lbd/lbd/internal/admin"
)

// front is the daemon as its callers see it. A call that reaches a process which
// has handed over, or that waited for the handover, goes on to the successor.
type front struct{ *daemon }

// relayed makes a call here, and there if this process has been replaced by its end.
func (f front) relayed(here func() error, there func(*admin.Client) error) error {
	if f.successor.Load() == nil {
		if err := here(); err == nil || f.successor.Load() == nil {
			return err
		}
	}
	return there(f.successor.Load())
}

func (f front) Status() (status admin.Status, err error) {
	err = f.relayed(func() error {
		status, err = f.daemon.Status()
		status.Predecessors = f.predecessors.status()
		return err
	}, func(c *admin.Client) error { status, err = c.Status(context.Background()); return err })
	return status, err
}

// unready stays nil while a process that has handed over stops, since the node serves on.
func (f front) unready() error {
	if f.joined.Load() && f.successor.Load() != nil {
		return nil
	}
	return f.daemon.unready()
}

func (f front) Reload() error {
	return f.relayed(f.daemon.Reload, func(c *admin.Client) error { return c.Reload(context.Background()) })
}

func (f front) Drain(ctx context.Context, r admin.DrainRequest) error {
	return f.relayed(func() error { return f.daemon.Drain(ctx, r) }, func(c *admin.Client) error { return c.Drain(ctx, r) })
}

func (f front) Undrain(ctx context.Context, r admin.DrainRequest) error {
	return f.relayed(func() error { return f.daemon.Undrain(ctx, r) }, func(c *admin.Client) error { return c.Undrain(ctx, r) })
}

func (f front) Report(ctx context.Context, r admin.Report) (orders admin.Orders, err error) {
	err = f.relayed(func() error { orders, err = f.daemon.Report(r); return err },
		func(c *admin.Client) error { orders, err = c.Report(ctx, r); return err })
	return orders, err
}

// errReplaced stops a call that would change what is now the successor's.
var errReplaced = errors.New("lbd has handed over")

// lockForChange takes the lock of a reload or a drain request, unless it fails.
func (d *daemon) lockForChange() error {
	d.reloading.Lock()
	if d.successor.Load() != nil {
		d.reloading.Unlock()
		return errReplaced
	}
	return nil
}
