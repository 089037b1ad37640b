package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/preflight"
	"github.com/lbd/lbd/internal/state"
	"github.com/lbd/lbd/pkg/maps"
)

// packagedPinDir is where the systemd mount unit that is installed with lbd mounts a bpffs.
const packagedPinDir = "/run/lbd-bpf"

func checkBPFFS(_ context.Context, e *environment) []finding {
	dir := e.Node.PinDir
	switch earlier, err := state.FormerPinDir(e.Node.Dirs); {
	case earlier != "":
		return []finding{problem("node.pinDir is %s, but the data path pinned in %s would still take the traffic", dir, earlier).
			fixedBy("Change it back. Or stop lbd and remove that data path, which ends its connections:", e.command("detach"))}
	case err != nil && !errors.Is(err, fs.ErrPermission):
		return problemsFromError(err)
	}
	if !e.usesKernel() {
		if !maps.Pinned(dir) || e.running() {
			return nil
		}
		return []finding{problem("%s holds a data path, which would take the traffic from hook: userspace", dir).
			fixedBy("Remove it, which ends its connections:", e.command("detach"))}
	}

	entries, err := os.ReadDir(dir)
	lifetime := preflight.PinDirLifetime(dir)
	switch onBPFFS, known := onBPFFS(dir); {
	case onBPFFS && lifetime == preflight.EndsWithContainer:
		return append(e.checkPinned(), warning("the bpffs on %s would end with this container, so lbd's addresses lapse 10 seconds after lbd stops", dir).
			fixedBy("Mount one on the host instead, and give it to the container."))
	case onBPFFS && lifetime == preflight.EndsWithProcess:
		return append(e.checkPinned(), warning("the bpffs on %s was mounted in this container and would end with lbd, so a restart would end its connections", dir).
			fixedBy("Mount one on the host instead, and give it to the container."))
	case onBPFFS:
		return orElse(e.checkPinned(), fine("%s is on a bpffs", dir))
	case !known || errors.Is(err, fs.ErrPermission):
		return []finding{unchecked("this user cannot look into %s; %s", dir, needsRoot)}
	case len(entries) > 0 || errors.Is(err, unix.ENOTDIR):
		return []finding{problem("%s is not on a bpffs, and is no empty directory to mount one on", dir).
			fixedBy("Name an empty directory in node.pinDir.")}
	}

	mount := fmt.Sprintf("mkdir -p %s && mount -t bpf -o mode=0700 bpf %[1]s", shellQuote(dir))
	switch owner, known := e.owner(); {
	case e.running():
		return []finding{warning("%s is a bpffs only inside lbd's mount namespace, so a restart would end its connections", dir).
			fixedBy("Mount one outside before lbd next starts:", mount)}
	case os.Geteuid() == 0 && len(missingCapabilities(capSysAdmin)) > 0:
		return []finding{problem("%s is not on a bpffs, and mounting one needs CAP_SYS_ADMIN", dir).
			fixedBy("Mount one from outside the container or the unit:", mount)}
	case os.Geteuid() == 0 && lifetime == preflight.EndsWithProcess:
		return []finding{warning("a bpffs mounted on %s from here would end with lbd, so a restart would end its connections", dir).
			fixedBy("Mount one on the host, and give it to the container:", mount)}
	case known && owner != 0 && dir != packagedPinDir:
		return []finding{warning("%s is not on a bpffs, and lbd's user, %s, cannot mount one without CAP_SYS_ADMIN", dir, lookUp(owner).name).
			fixedBy("Give it a mount unit, or until the next boot:", fmt.Sprintf("%s && chown %d %s", mount, owner, shellQuote(dir)))}
	case os.Geteuid() != 0 || known && owner != 0:
		return []finding{fine("%s is not mounted yet; lbd's mount unit, or an lbd that is root, will do that", dir)}
	}
	return []finding{fine("lbd will mount one on %s", dir)}
}

// checkPinned reports the pinned maps that lbd would refuse at its next start.
func (e *environment) checkPinned() (found []finding) {
	dir := e.Node.PinDir
	err := maps.Check(dir, e.Node.MaxFlows)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case errors.Is(err, fs.ErrPermission):
		return []finding{unchecked("%s is on a bpffs, but this user cannot see what is pinned there; %s", dir, needsRoot)}
	}
	return problemsFromError(err)
}

// onBPFFS reports whether dir is on a bpffs. If dir does not exist, it looks at the nearest parent that does. known is
// false if this user lacks the permission to look.
func onBPFFS(dir string) (on, known bool) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	if errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir) {
		return onBPFFS(filepath.Dir(dir))
	}
	return err == nil && stat.Type == unix.BPF_FS_MAGIC, !errors.Is(err, fs.ErrPermission)
}
