package labtest_test

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func TestMainLeavesOnlyLoopbackUp(t *testing.T) {
	labtest.NeedRoot(t)
	interfaces, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	for _, i := range interfaces {
		if up := i.Flags&net.FlagUp != 0; up != (i.Name == "lo") {
			t.Errorf("%s has flags %v", i.Name, i.Flags)
		}
	}
}

func TestBPFFSIsOne(t *testing.T) {
	var fs unix.Statfs_t
	if err := unix.Statfs(labtest.BPFFS(t), &fs); err != nil || fs.Type != unix.BPF_FS_MAGIC {
		t.Errorf("file system type %#x, %v; want %#x", fs.Type, err, unix.BPF_FS_MAGIC)
	}
}
