//go:build vm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/lbd/lbd/internal/lab"

	"github.com/lbd/lbd/test/internal/rig"
)

// containerInit is a container's first process. It has no systemd, so `service`
// runs init scripts.
const containerInit = `
mkdir "$NAME" "$NAME/upper" "$NAME/work" "$NAME/root"
mount -t overlay -o "lowerdir=debian,upperdir=$NAME/upper,workdir=$NAME/work" overlay "$NAME/root"
mount -t proc -o ro proc "$NAME/root/proc"
cp shared/id.pub "$NAME/root/vagrant"
cd "$NAME/root"
mkdir -p run/sshd
mknod -m 666 dev/null c 1 3
mknod -m 666 dev/urandom c 1 9
echo "127.0.0.1 localhost $NAME" >etc/hosts
hostname "$NAME"
chroot . /usr/sbin/sshd -D -e -o UsePAM=no -o PermitRootLogin=prohibit-password &
wait $!
`

// container is a machine that runs the image's files on the real kernel, at
// full speed.
type container struct {
	*machine
	host *lab.Host
}

func (s *site) startContainer(t *testing.T, name string, number int) container {
	t.Helper()
	debian := filepath.Join(s.dir, "debian")
	if _, err := os.Stat(debian); err != nil {
		rig.Check(t, os.Mkdir(debian, 0o755))
		local(t, "tar", "--numeric-owner", "-xf", filepath.Join(*inputs, "root.tar"), "-C", debian)
	}

	host := s.lab.Host(name)
	s.management.Join(host, "eth0", managementAddress(number)+"/24")
	s.lan.Join(host, "eth1", fmt.Sprintf("192.168.56.%d/24", number))
	// A starved guest may take longer than the usual three tries to answer ARP.
	for _, tries := range []string{"mcast_solicit", "ucast_solicit"} {
		host.Sysctl("net/ipv4/neigh/eth1/"+tries, fmt.Sprint(patience.Seconds()))
	}

	cmd := exec.Command("sh", "-ec", containerInit)
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "NAME=" + name}
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS}
	return container{s.start(t, name, number, host, cmd), host}
}
