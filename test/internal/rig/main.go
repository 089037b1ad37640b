// Package rig runs the lbd binary in test networks, for the end-to-end tests.
//
// A [Rig] is one node with a client and backends on one segment. A [Site] has several
// nodes behind a router. Package kuberig adds real kube-apiservers. Methods whose names
// begin with Await poll until a condition holds, and those with Expect check it once.
// Both fail the test otherwise.
package rig

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/lbd/lbd/internal/lab/labtest"
)

// binaryVariable names the lbd under test. Without it, Main builds one.
const binaryVariable = "LBD"

// Main is the TestMain of each end-to-end package. It runs the tests in fresh network and
// mount namespaces, in turn with other packages: see [Parallel]. roles are the package's own.
func Main(m labtest.Runner, roles ...Role) {
	if name := os.Getenv(roleVariable); name != "" {
		if err := runRole(name, roles); err != nil {
			log.Fatalf("%s: %v", name, err)
		}
		return
	}
	schedule = &scheduler{dir: Path("bin"), running: map[string]locks{}}
	if err := os.MkdirAll(schedule.dir, 0o755); err != nil {
		log.Fatal(err)
	}
	if Binary() == "" {
		if err := build(); err != nil {
			log.Fatal(err)
		}
	}
	labtest.Main(scheduled{m})
}

// scheduled takes its locks in Run, because labtest.Main restarts the process before that.
type scheduled struct{ labtest.Runner }

func (m scheduled) Run() int {
	if err := schedule.beginSerial(); err != nil {
		log.Fatal(err)
	}
	return m.Runner.Run()
}

func build() error {
	var held locks
	if err := held.add(schedule.dir, "build", unix.LOCK_EX); err != nil {
		return err
	}
	defer held.release()
	if output, err := exec.Command("make", "-C", Path(), "build").CombinedOutput(); err != nil {
		return fmt.Errorf("make build: %w\n%s", err, output)
	}
	return os.Setenv(binaryVariable, Path("bin", "lbd"))
}

// Binary returns the path of the lbd under test.
func Binary() string { return os.Getenv(binaryVariable) }

// Path returns the absolute path of a file in the repository.
func Path(elements ...string) string { return filepath.Join(repository(), filepath.Join(elements...)) }

var repository = sync.OnceValue(func() string {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "cmd", "lbd")); err == nil {
			return dir
		}
	}
	panic("the end-to-end tests must run in lbd's repository")
})
