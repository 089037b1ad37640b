package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/config"
)

// What lbd.service names.
const packagedUser, packagedStateDir = "lbd", "/var/lib/lbd"

// checkConfig looks at the file as lbd's own user would, since root can read what
// the service cannot.
func checkConfig(_ context.Context, e *exam) []finding {
	owner, known := e.owner()
	switch {
	case len(e.denied) > 0 && known && owner == os.Geteuid():
		return unreadable(lookUp(owner), e.denied)
	case len(e.denied) > 0:
		return []finding{unchecked("this user cannot read %s; %s", list(e.denied), needsRoot)}
	case known && owner != 0 && os.Geteuid() == 0:
		if found := unreadableBy(lookUp(owner), e.file); len(found) > 0 {
			return found
		}
	}
	return []finding{fine("%s: %s, %s", e.file, count(len(e.Services), "service"), count(len(e.Pools), "pool"))}
}

// owner returns the user that lbd runs as, going by its socket or its stateDir. systemd
// makes that only at the first start, and until then the package's user will do.
func (e *exam) owner() (uid int, known bool) {
	for _, path := range []string{admin.SocketPath(e.Node.StateDir), e.Node.StateDir} {
		if info, err := os.Stat(path); err == nil {
			return int(info.Sys().(*syscall.Stat_t).Uid), true
		}
	}
	if u, err := user.Lookup(packagedUser); err == nil && e.Node.StateDir == packagedStateDir {
		uid, err = strconv.Atoi(u.Uid)
		return uid, err == nil
	}
	return 0, false
}

// account is a user, with its own group first.
type account struct {
	name, group string
	uid         int
	gids        []int
}

func lookUp(uid int) account {
	id := strconv.Itoa(uid)
	u, err := user.LookupId(id)
	if err != nil {
		return account{name: id, group: id, uid: uid, gids: []int{uid}}
	}
	a := account{name: u.Username, group: u.Gid, uid: uid}
	if group, err := user.LookupGroupId(u.Gid); err == nil {
		a.group = group.Name
	}
	others, _ := u.GroupIds() // its own group is enough to go on
	for _, text := range append([]string{u.Gid}, others...) {
		if gid, err := strconv.Atoi(text); err == nil {
			a.gids = append(a.gids, gid)
		}
	}
	return a
}

// unreadableBy loads the file on a thread that has the account's rights to files.
func unreadableBy(a account, file string) []finding {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil
	}
	found := make(chan []finding)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		if errors.Join(unix.Setgroups(a.gids), unix.Setfsgid(a.gids[0]), unix.Setfsuid(a.uid)) != nil {
			found <- []finding{unchecked("cannot tell whether the user %s can read the files; that needs CAP_SETUID and CAP_SETGID", a.name)}
			return
		}
		_, denied, err := config.LoadReadable(file)
		if errors.Is(err, fs.ErrPermission) {
			denied = []string{file}
		}
		found <- unreadable(a, denied)
	}()
	return <-found
}

// unreadable must run with the account's rights, to find the folder that is shut.
func unreadable(a account, paths []string) (found []finding) {
	for _, path := range paths {
		fault := problem("lbd runs as the user %s, who cannot read %s", a.name, path)
		if strings.HasPrefix(path, "/root/") || strings.HasPrefix(path, "/home/") {
			found = append(found, fault.fixedBy("Copy it out of the home folder, and name the copy:", fmt.Sprintf("install -g %s -m 640 %s /etc/lbd/", word(a.group), word(path))))
			continue
		}
		shut, mode := path, "g+r"
		for denies(shut) {
			shut, mode = filepath.Dir(shut), "g+x"
		}
		found = append(found, fault.fixedBy("Let its group in:", fmt.Sprintf("chgrp %s %s && chmod %s %[2]s", word(a.group), word(shut), mode)))
	}
	return found
}

// denies reports whether a folder above path is shut.
func denies(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrPermission) && path != filepath.Dir(path)
}
