package doctor

import (
	"github.com/lbd/lbd/internal/netdev"
	"github.com/lbd/lbd/pkg/l4"
)

// checkRedirects finds the interfaces that have XDP, but to which some traffic must be forwarded at tc.
func checkRedirects(devices []device) (found []finding) {
	var ports []netdev.Port
	for _, d := range devices {
		port := netdev.Port{Name: d.name, MTU: d.mtu, Bond: d.driver == "bonding", Features: d.xdp, FeaturesKnown: d.xdpKnown}
		switch {
		case d.program == ownProgram:
		case d.triesXDP() && d.inUse == "" && d.program == noProgram && !d.hasNoXDP():
			// The driver may report these features only once a program is attached.
			port.Features |= netdev.XDPTransmit | netdev.XDPTransmitJumbo
		default:
			continue
		}
		ports = append(ports, port)
	}

	for _, port := range ports {
		obstacle := port.RedirectObstacle(ports)
		if obstacle == "" || !port.NeedsRedirect(ports) {
			continue
		}
		traffic := "traffic from other interfaces"
		if port.Bond {
			traffic = "all traffic that leaves by this bond"
		}
		f := fine("%s is forwarded at tc, because %s", traffic, obstacle)
		if devices[0].hook == l4.HookXDP {
			f.level = levelWarning
			f = f.fixedBy("That costs only speed. Set node.hook: auto to accept it.")
		}
		found = append(found, f.about(port.Name))
	}
	return found
}
