package rig

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/eventually"
)

// FaultRig is an lbd with two services on one VIP: the backends' echo servers at L4,
// and their web servers at L7.
type FaultRig struct {
	*Rig
	Log string
}

// NewFaultRig builds the network and the config. [FaultRig.Launch] starts the processes.
func NewFaultRig(t *testing.T, m Mode) *FaultRig {
	t.Helper()
	r := New(t, m)
	r.Config.Web = []string{"l7: {balance: request}"}
	return &FaultRig{r, filepath.Join(r.Logs, "lbd")}
}

// Launch adds three backends unless there are some, and returns once lbd has them all ready.
func (f *FaultRig) Launch() {
	f.T.Helper()
	if len(f.Servers) == 0 {
		for range 3 {
			f.AddBackend()
		}
	}
	f.SaveConfig()
	f.ShowOnFailure("lbd", f.Log)
	f.Restart()
	eventually.Succeeds(f.T, Patience, f.AllReady)
}

// Restart starts an lbd on the saved config.
func (f *FaultRig) Restart() {
	f.T.Helper()
	f.LBD = f.StartLogged(f.Command("run"), f.Log)
	f.AwaitReady()
}

// AllReady returns nil if every backend of every pool is ready.
func (f *FaultRig) AllReady() (err error) {
	for _, pool := range f.Status().Pools {
		for _, b := range pool.Backends {
			if b.State != Ready {
				err = errors.Join(err, fmt.Errorf("%s of %s is %s: %s", b.Name, pool.Name, b.State, b.Reason))
			}
		}
	}
	return err
}

// Logged returns the first line of the log that holds all the words, or "".
func (f *FaultRig) Logged(words ...string) string {
	f.T.Helper()
	text, err := os.ReadFile(f.Log)
	Check(f.T, err)
	for line := range strings.Lines(string(text)) {
		if ContainsAll(line, words...) {
			return line
		}
	}
	return ""
}

// AwaitLog waits for a line of lbd's log that has all the words.
func (f *FaultRig) AwaitLog(words ...string) {
	f.T.Helper()
	eventually.Succeeds(f.T, Patience, func() error {
		if f.Logged(words...) == "" {
			return fmt.Errorf("no line of the log holds %q", words)
		}
		return nil
	})
	f.T.Log(strings.TrimSpace(f.Logged(words...)))
}

// ExpectNodeReady checks that lbd's /readyz passes.
func (f *FaultRig) ExpectNodeReady() {
	f.T.Helper()
	_, err := f.Get("/readyz")
	Check(f.T, err)
}

// OpenTraffic is what must survive a fault: connections at L4, and streams at L7.
type OpenTraffic struct {
	Conns   Conns
	Streams Streams
}

// OpenTraffic opens connections and streams, for [FaultRig.ExpectRecovery] to check.
func (f *FaultRig) OpenTraffic() OpenTraffic {
	f.T.Helper()
	e := OpenTraffic{Conns: f.Open(12)}
	for _, http1 := range []bool{false, true} {
		e.Streams = append(e.Streams, f.Connect(WebOptions{HTTP1: http1}).OpenStream(f.T))
	}
	return e
}

// ExpectRecovery waits until both tiers take new work, and then ends the streams.
func (f *FaultRig) ExpectRecovery(e OpenTraffic) {
	f.T.Helper()
	eventually.Succeeds(f.T, Patience, f.AllReady)
	eventually.Succeeds(f.T, Patience, func() error {
		c, err := f.Dial()
		if err != nil {
			return err
		}
		return errors.Join(c.Close(), f.PostOnNewConnection())
	})
	e.Conns.ExpectAlive(f.T, "the fault")
	e.Streams.Finish(f.T)
	f.ExpectNodeReady()
	if line := f.Logged("not ready"); line != "" {
		f.T.Errorf("the node gave its traffic up: %s", line)
	}
}

// PostOnNewConnection makes a request on a new connection to the L7 tier.
func (f *FaultRig) PostOnNewConnection() error {
	c, err := f.TryConnect(WebOptions{})
	if err != nil {
		return err
	}
	defer c.Close()
	_, err = c.Post()
	return err
}

// DiskFull is the text of ENOSPC.
const DiskFull = "no space left on device"

// FillDisk shrinks the rig's own tmpfs, which holds stateDir, and takes what is left of it.
func (r *Rig) FillDisk() (free func()) {
	r.T.Helper()
	Check(r.T, unix.Mount("", r.Dir, "", unix.MS_REMOUNT, "size=1m"))
	ballast := filepath.Join(r.Dir, "ballast")
	file, err := os.Create(ballast)
	Check(r.T, err)
	defer file.Close()
	eventually.Succeeds(r.T, Patience, func() error {
		if _, err := file.Write(make([]byte, 2<<20)); !errors.Is(err, syscall.ENOSPC) {
			return errors.Join(errors.New("the disk took all the ballast"), err)
		}
		// A save that is under way gives the old file's room back.
		drafts, err := filepath.Glob(filepath.Join(r.Config.StateDir, "*.new"))
		var disk unix.Statfs_t
		if err = errors.Join(err, unix.Statfs(r.Dir, &disk)); err == nil && (len(drafts) > 0 || disk.Bfree > 0) {
			err = errors.New("the disk is not full yet")
		}
		return err
	})
	return func() { Check(r.T, os.Remove(ballast)) }
}
