package firewall

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// uncomplicated has the shape of ufw's rules. The policy is what its "default incoming" sets.
func uncomplicated(policy, user string) string {
	return fmt.Sprintf(`:INPUT %s
:before -
:not-local -
:user -
-A INPUT -j before
-A INPUT -m limit --limit 3/min -j LOG
-A before -i lo -j ACCEPT
-A before -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A before -m conntrack --ctstate INVALID -j DROP
-A before -j not-local
-A before -j user
-A not-local -m addrtype --dst-type LOCAL -j RETURN
-A not-local -m addrtype --dst-type MULTICAST -j RETURN
-A not-local -j DROP
-A user -p tcp --dport 22 -j ACCEPT
%s`, policy, user)
}

// containers has the shape of the filter rules of Docker and of kube-proxy's iptables mode.
const containers = `:FORWARD DROP
:DOCKER -
:KUBE-FIREWALL -
:KUBE-EXTERNAL-SERVICES -
:KUBE-NODEPORTS -
-A FORWARD -o docker0 -j DOCKER
-A DOCKER ! -i docker0 -o docker0 -p tcp --dport 6443 -j ACCEPT
-A DOCKER ! -i docker0 -o docker0 -j DROP
-A INPUT -m comment --comment "health checks" -j KUBE-NODEPORTS
-A INPUT -m conntrack --ctstate NEW -j KUBE-EXTERNAL-SERVICES
-A INPUT -j KUBE-FIREWALL
-A OUTPUT -j KUBE-FIREWALL
-A KUBE-NODEPORTS -p tcp --dport 31000 -j ACCEPT
-A KUBE-EXTERNAL-SERVICES -p tcp -m addrtype --dst-type LOCAL -m tcp --dport 30080 -j REJECT
-A KUBE-FIREWALL ! -s $listed -d $loopback -m conntrack ! --ctstate RELATED,ESTABLISHED,DNAT -j DROP
-A KUBE-FIREWALL -m mark --mark 0x8000/0x8000 -j DROP`

func TestIptables(t *testing.T) {
	cases := map[string]struct {
		rules string
		want  Kind
	}{
		"an empty table":        {"", Open},
		"Docker and kube-proxy": {containers, Open},
		"other ports": {`-A INPUT -p tcp --dport 6444:7000 -j DROP
-A INPUT -p tcp -m multiport --dports 22,6000:6442,6444 -j DROP
-A INPUT -p tcp -m multiport --sports 6443 -j DROP
-A INPUT -p tcp --sport 6443 -j DROP
-A INPUT -p udp --dport 6443 -j DROP
-A INPUT -p tcp -m conntrack --ctorigdstport 6444 -j DROP`, Open},
		"other addresses and interfaces": {"-A INPUT -d $listed -j DROP\n-A INPUT -m iprange --dst-range $range -j DROP\n-A INPUT -i wg+ -j DROP\n-A INPUT ! -i eth+ -j DROP", Open},
		"hardening": {`:flood -
-A INPUT -p tcp ! --syn -m state --state NEW -j DROP
-A INPUT -m state --state INVALID -j DROP
-A INPUT -p tcp --tcp-flags ALL NONE -j DROP
-A INPUT -p tcp --syn -j flood
-A INPUT -p tcp
-A flood -m limit --limit 1000/s -j RETURN
-A flood -j DROP`, Open},
		"a drop that a goto skips":      {":end -\n-A INPUT -g end\n-A INPUT -j DROP", Open},
		"ufw that allows by default":    {uncomplicated("ACCEPT", ""), Open},
		"ufw that denies by default":    {uncomplicated("DROP", ""), DropsByDefault},
		"ufw with a rule for the port":  {uncomplicated("ACCEPT", "-A user -s $listed -p tcp --dport 6443 -j DROP"), NamesPort},
		"a final reject":                {"-A INPUT -m state --state ESTABLISHED -j ACCEPT\n-A INPUT -s $listed -j ACCEPT\n-A INPUT -m comment --comment rest -j REJECT", DropsByDefault},
		"a drop after a jump":           {":end -\n-A INPUT -j end\n-A INPUT -i eth0 -p tcp --syn -j DROP", DropsByDefault},
		"a drop of the address":         {"-A INPUT -d $own -m conntrack --ctstate NEW -j DROP", DropsByDefault},
		"a drop of all other sources":   {"-A INPUT ! -s $listed -j DROP", DropsByDefault},
		"a drop outside a range":        {"-A INPUT -m iprange ! --src-range $range -j DROP", DropsByDefault},
		"a drop outside an ipset":       {"-A INPUT -m set ! --match-set clients src -j DROP", DropsByDefault},
		"a drop of all other ports":     {"-A INPUT -p tcp -m multiport ! --dports 22,80 -j DROP", DropsByDefault},
		"a drop of all other protocols": {"-A INPUT ! -p udp -j DROP", DropsByDefault},
		"the port":                      {"-A INPUT -p tcp --dport 6443", NamesPort},
		"the port in a range":           {"-A INPUT -p tcp --dport 6000:6443 -j REJECT", NamesPort},
		"the port in a list":            {"-A INPUT -p tcp -m multiport --dports 22,80:90,6443 -j DROP", NamesPort},
		"the port in a listed range":    {"-A INPUT -p tcp -m multiport --ports 22,6000:7000 -j DROP", NamesPort},
		"the port by conntrack":         {"-A INPUT -p tcp -m conntrack --ctorigdstport 6443 -j DROP", NamesPort},
		"banned sources":                {":ban -\n-A INPUT -j ban\n-A ban -s $listed -j REJECT", DropsSources},
		"sources banned by an ipset":    {"-A INPUT -m set --match-set clients src -j DROP", DropsSources},
	}
	values := map[string]*strings.Replacer{
		"iptables":  strings.NewReplacer("$listed", "10.1.0.0/17", "$range", "10.1.0.1-10.1.0.9", "$own", "10.0.0.100", "$loopback", "127.0.0.0/8", "$family", "inet"),
		"ip6tables": strings.NewReplacer("$listed", "fd01::/64", "$range", "fd01::1-fd01::9", "$own", "fd00::100", "$loopback", "::1", "$family", "inet6"),
	}
	for _, program := range []string{"iptables-nft", "iptables-legacy", "ip6tables-nft", "ip6tables-legacy"} {
		family, _, _ := strings.Cut(program, "-")
		own, other := listen4, listen6
		if family == "ip6tables" {
			own, other = other, own
		}
		for name, tc := range cases {
			t.Run(program+"/"+name, func(t *testing.T) {
				t.Parallel()
				s := newSite(t)
				s.run(values[family].Replace("ipset create clients hash:net family $family; "+program+"-restore"),
					values[family].Replace("*filter\n"+tc.rules+"\nCOMMIT\n"))
				s.expect(own, tc.want)
				s.expect(other, Open)
			})
		}
	}
}

func TestReadingMakesNoLegacyTable(t *testing.T) {
	s := newSite(t)
	s.read("eth0")
	s.run("! grep . /proc/net/ip_tables_names /proc/net/ip6_tables_names", "")
}

// asService runs f as the systemd unit runs lbd: with a user that may not read the list
// of legacy tables, and with the given capabilities alone.
func (s site) asService(capabilities uint32, f func()) {
	s.t.Helper()
	const nobody = 65534
	s.check(s.node.Do(func() error { // which keeps to one thread
		header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
		var all [2]unix.CapUserData
		if err := unix.Capget(header, &all[0]); err != nil {
			return err
		}
		few := all
		few[0].Effective, few[1].Effective = capabilities, 0
		err := errors.Join(unix.Setfsgid(nobody), unix.Setfsuid(nobody), unix.Capset(header, &few[0]))
		if err == nil {
			f()
		}
		return errors.Join(err, unix.Capset(header, &all[0]), unix.Setfsuid(0), unix.Setfsgid(0))
	}))
}

func TestReadingNeedsOnlyCapNetAdmin(t *testing.T) {
	s := newSite(t)
	s.run("iptables-legacy -P INPUT DROP; ip6tables-nft -P INPUT DROP", "")
	s.asService(1<<unix.CAP_NET_ADMIN, func() {
		if _, err := os.ReadFile(legacyLayouts[0].tableNames); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("reading the list of tables gave the error %v, want a refusal", err)
		}
		f, err := Read([]string{"eth0"})
		if err != nil || f.Restriction(listen4, false).Kind != DropsByDefault || f.Restriction(listen6, false).Kind != DropsByDefault {
			t.Errorf("the policies were missed; the error is %v", err)
		}
	})
	s.asService(0, func() {
		if _, err := Read([]string{"eth0"}); !errors.Is(err, fs.ErrPermission) {
			t.Errorf("with no capability the error is %v", err)
		}
	})
}
