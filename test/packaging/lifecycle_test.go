package packaging

import (
	"strings"
	"testing"
)

const (
	// The triggers are other packages' work, and slow.
	dpkg    = "dpkg --no-triggers --force-confold "
	install = dpkg + "--install /run/lbd.deb"
	// processes lists the links in /proc of those that run any version of lbd.
	processes = "find /proc/[0-9]*/exe -lname '/usr/bin/lbd*' 2>/dev/null || true"
	// footprint changes with anything that lbd puts in the kernel.
	footprint = "cat /proc/net/fib_trie /proc/mounts; ls /run"
)

func installed(t *testing.T) *machine {
	t.Helper()
	deb := built(t, ".deb")
	m := newMachine(t)
	m.copy(deb, "/run/lbd.deb")
	m.sh(": >/run/lbd.log; " + install)
	return m
}

func (m *machine) wantSame(script, want string) {
	m.t.Helper()
	if got := m.sh(script); got != want {
		m.t.Errorf("`%s` prints\n%s\nwant\n%s", script, got, want)
	}
}

func TestAFreshInstallTouchesNoNetwork(t *testing.T) {
	t.Parallel()
	m := installed(t)
	m.wantSame(processes, "")
	m.wantSame("systemctl is-enabled lbd || true", "disabled")
	m.wantSame("dpkg --verify lbd", "")
	m.sh("/var/lib/dpkg/info/lbd.postinst configure; setpriv --reuid lbd --regid lbd --clear-groups lbd check")

	const network = footprint + "; grep eth0 /proc/net/arp || true"
	before := m.sh(network)
	m.start()
	m.wantSame(network, before)
	m.wantSame("awk '$4 == \"0A\" && $2 !~ /^0100007F:/' /proc/net/tcp*", "") // listeners beyond 127.0.0.1

	// The lines that it offers must be as valid as those in force.
	m.sh(`sed -i -E 's/^( +)#([^ ])/\1\2/; s/caFile: [^,]*, //' /etc/lbd/lbd.yaml; lbd check`)
}

func TestTheUnitsVerifyAndScoreWell(t *testing.T) {
	t.Parallel()
	need(t, "systemd-analyze", "man")
	m := installed(t)
	// It only prints most faults, and prints those of other packages' units too.
	for line := range strings.Lines(m.sh(`systemd-analyze verify lbd.service 'run-lbd\x2dbpf.mount'`)) {
		if strings.Contains(line, "lbd") {
			t.Error(line)
		}
	}
	report := m.sh("systemd-analyze security --offline=true --threshold=30 lbd.service")
	t.Log(report[strings.LastIndex(report, "\n")+1:])
}

func TestAnUpgradeHandsOverOrSaysThatItDidNot(t *testing.T) {
	t.Parallel()
	m := installed(t)
	request := m.startForwarding()
	const current = "find /proc/[0-9]*/exe -lname /usr/bin/lbd 2>/dev/null | grep ."
	old := m.sh(processes)

	m.sh("cp /etc/lbd/lbd.yaml /run/good.yaml; echo '\nmisspelt: 1' >>/etc/lbd/lbd.yaml")
	wantIn(t, m.sh(install), "misspelt", "the handover to it failed")
	m.wantSame(processes, old)
	m.sh("lbd status; ! " + current)
	request()

	m.sh("cp /run/good.yaml /etc/lbd/lbd.yaml")
	if output := m.sh(install); strings.Contains(output, "WARNING") {
		t.Error(output)
	}
	m.sh(current)
	m.await("! test -e " + old)
	m.sh("lbd status")
	request()

	// The successor was not started by hand, yet removal must know it.
	m.sh(dpkg + "--remove lbd")
	m.wantSame(processes, "")
}

func TestRemovalDetachesAndAPurgeLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]string{
		"good config":    "true",
		"broken config":  "echo 'node: {pinDir: [' >/etc/lbd/lbd.yaml",
		"missing config": "rm /etc/lbd/lbd.yaml",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := installed(t)
			before := m.sh(footprint)
			m.startForwarding()
			wantIn(t, m.sh(footprint), listenAddress, "/run/elsewhere")

			// The script runs twice, as it does when dpkg is interrupted.
			m.sh("systemctl enable lbd; " + damage + "; /var/lib/dpkg/info/lbd.prerm remove")
			m.sh("cp /var/lib/dpkg/info/lbd.postrm /tmp/postrm; " + dpkg + "--remove lbd")
			m.wantSame(processes, "")
			m.wantSame(footprint, before)

			m.sh(dpkg + "--purge lbd; /tmp/postrm purge")
			m.wantSame("getent passwd lbd || getent group lbd || true", "")
			m.wantSame(`find /etc /var/lib /usr/bin /usr/lib/systemd /usr/share/doc /usr/share/man/man8 -maxdepth 4 \
				\( -name lbd -o -name 'lbd.*' -o -name 'run-lbd*' \)`, "")
		})
	}
}

func TestRemovalStopsIfItCannotDetach(t *testing.T) {
	t.Parallel()
	m := installed(t)
	request := m.startForwarding()
	m.sh("echo damaged >/var/lib/lbd/pindir.json")
	wantIn(t, m.sh("! "+dpkg+"--remove lbd"), "pindir.json", "not removed")
	request()
	m.sh("rm /var/lib/lbd/pindir.json; " + dpkg + "--remove lbd; ! test -e /run/elsewhere")
}

func TestAPurgeKeepsTheOperatorsKeysFromTheNextUser(t *testing.T) {
	t.Parallel()
	m := installed(t)
	m.sh("install -o lbd -g lbd -m 640 /dev/null /etc/lbd/proxy.key; " + dpkg + "--purge lbd")
	m.wantSame("stat -c '%n %u:%g' /etc/lbd/*", "/etc/lbd/proxy.key 0:0")
}

func TestAPurgeKeepsAnAccountThatThePackageDidNotMake(t *testing.T) {
	t.Parallel()
	m := installed(t)
	m.sh("usermod --comment 'Lee B. Doe' lbd; " + dpkg + "--purge lbd; getent passwd lbd; getent group lbd")
}
