package packaging

import (
	"os"
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
)

const needrestartPackage = repository + "/.tools/needrestart.deb"

// setPolicy installs a policy-rc.d that exits with a status, and logs what it is asked.
func (m *machine) setPolicy(status string) {
	m.t.Helper()
	m.write("/usr/sbin/policy-rc.d", strings.NewReader("#!/bin/sh\necho \"$@\" >>/run/policy.log\nexit "+status+"\n"))
	m.sh("chmod 755 /usr/sbin/policy-rc.d; : >/run/policy.log")
}

func TestAnUpgradeHandsOverOnlyIfThePolicyAllows(t *testing.T) {
	t.Parallel()
	m := installed(t)
	request := m.startForwarding()
	old := m.sh(processes)

	m.setPolicy("101")
	wantIn(t, m.sh(install), "policy-rc.d", "lbd handover")
	m.wantSame("cat /run/policy.log", "lbd.service restart")
	m.wantSame(processes, old)
	request()

	m.setPolicy("0")
	m.sh(install)
	m.await("! test -e " + old)
	m.sh("lbd status")
	request()
}

func TestRemovalStopsNothingIfThePolicyForbids(t *testing.T) {
	t.Parallel()
	m := installed(t)
	before := m.sh(footprint)
	request := m.startForwarding()
	running := m.sh(processes)

	m.setPolicy("101")
	wantIn(t, m.sh(dpkg+"--remove lbd; ! test -e /usr/bin/lbd"), "policy-rc.d")
	m.wantSame("cat /run/policy.log", "lbd.service stop")
	m.wantSame(processes, running)
	request()

	// This is the way out that the message gives.
	m.sh("rm /usr/sbin/policy-rc.d /run/policy.log; " + install)
	m.await("! test -e " + running)
	m.sh(dpkg + "--remove lbd")
	m.wantSame(processes, "")
	m.wantSame(footprint, before)
}

func TestANewInstallFindsTheUnitAsARemovalLeftIt(t *testing.T) {
	t.Parallel()
	m := installed(t)
	const state = "systemctl is-enabled lbd || true"
	m.sh(dpkg + "--remove lbd; " + install)
	m.wantSame(state, "disabled")

	wantIn(t, m.sh("systemctl enable lbd; "+dpkg+"--remove lbd; "+install), "systemctl start lbd")
	m.wantSame(state, "enabled")
	m.wantSame(processes, "")

	m.sh(dpkg + "--remove lbd; " + dpkg + "--purge lbd; " + install)
	m.wantSame(state, "disabled")
}

func TestNeedrestartLeavesAnOldProcessAlone(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(needrestartPackage); err != nil {
		labtest.Skip(t, "this test needs Debian's needrestart package; run `make test-e2e`")
	}
	m := installed(t)
	m.copy(needrestartPackage, "/run/needrestart.deb")
	m.sh(dpkg + "--install /run/needrestart.deb")
	m.start()

	// No systemd runs here. needrestart goes by /run/systemd/system and each process's cgroup file,
	// and a systemctl of the test's own logs what it asks for. The other unit must get no exemption.
	m.write("/usr/local/bin/systemctl", strings.NewReader("#!/bin/sh\necho \"$@\" >>/run/systemctl.log\n"))
	m.sh(`chmod 755 /usr/local/bin/systemctl
		mkdir -p /run/systemd/system
		in_unit() { echo "0::/system.slice/$2" >"/run/$2"; mount --bind "/run/$2" "$1/cgroup"; }
		in_unit "$(dirname "$(` + processes + `)")" lbd.service
		cp /usr/bin/sleep /usr/bin/other
		/usr/bin/other 600 >/dev/null 2>&1 &
		in_unit /proc/$! lbd-backend.service`)
	m.await("find /proc/[0-9]*/exe -lname /usr/bin/other 2>/dev/null | grep .")
	// Without a handover the old process stays, as it does after one while it has streams.
	m.setPolicy("101")
	m.sh("rm /usr/bin/other; " + install)

	const restarts = ": >/run/systemctl.log; needrestart -l -r a >/dev/null 2>&1; grep ^restart /run/systemctl.log"
	m.wantSame(restarts, "restart lbd-backend.service")
	m.wantSame("rm /etc/needrestart/conf.d/lbd.conf; "+restarts, "restart lbd-backend.service lbd.service")
}
