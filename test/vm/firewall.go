//go:build vm

package vm

import (
	"fmt"
	"testing"
)

// meetsFirewall has lbd read both kinds of firewall from inside its unit's sandbox. It
// leaves a rule for a running service's port, which is loaded again after the reboot.
func (a *appliance) meetsFirewall(t *testing.T) {
	a.write(t, "/etc/nftables.conf", `table inet filter {
	chain input {
		type filter hook input priority filter
		ip saddr 192.0.2.7 tcp dport {80, 82} drop
	}
}
`)
	a.run(t, "systemctl --quiet enable --now nftables; cp /etc/lbd/lbd.yaml /root/served.yaml")
	expectRefused := func(port int, chain string) {
		t.Helper()
		a.run(t, fmt.Sprintf(`sed '/^services:/a\  - {name: new, pool: web, listen: "%s:%d"}' /root/served.yaml >/etc/lbd/lbd.yaml`, vip, port))
		a.expect(t, "lbd reload 2>&1 | grep -c 'service new needs allow.*("+chain+")'", "1")
	}
	expectRefused(82, "nftables chain inet filter input")
	// Looking for iptables-legacy has not loaded its table.
	a.run(t, "! test -e /sys/module/iptable_filter")
	a.run(t, "iptables-legacy -A INPUT -p tcp --dport 83 -j DROP")
	expectRefused(83, "iptables-legacy chain INPUT")
	a.run(t, "cp /root/served.yaml /etc/lbd/lbd.yaml; lbd reload")
}
