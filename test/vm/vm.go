//go:build vm

// Package vm tests lbd on Debian's stock kernel and systemd, under QEMU. Run it
// with `make test-vm`, which builds its inputs.
package vm

import (
	"flag"
	"os/exec"
	"testing"
	"time"
)

var (
	inputs = flag.String("inputs", "../../.tools/vm", "the `folder` with the image, the packages and the test programs")
	hold   = flag.Duration("hold", 0, "keep the machines for this long after a failure, to be looked into by ssh")
)

// patience bounds every wait. No speed is under test.
const patience = 10 * time.Minute

// local runs a program on the real machine.
func local(t *testing.T, program string, args ...string) {
	t.Helper()
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, output)
	}
}
