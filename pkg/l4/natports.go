package l4

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// unprivileged is the range from which the default NAT ports are taken.
var unprivileged = PortRange{1024, math.MaxUint16}

func (r PortRange) contains(port uint16) bool { return r.First <= port && port <= r.Last }

func (r PortRange) covers(other PortRange) bool {
	return r.contains(other.First) && r.contains(other.Last)
}

// offeredPorts lists the configured ports, or else the unprivileged ones outside the
// host's ephemeral range. It leaves out the ports of listen addresses, where a
// reply would be taken for a client's packet.
func offeredPorts(configured []PortRange, ephemeral PortRange, frontends []*frontend) []uint16 {
	var usable [math.MaxUint16 + 1]bool
	mark := func(r PortRange, value bool) {
		for port := int(r.First); port <= int(r.Last); port++ {
			usable[port] = value
		}
	}

	for _, r := range configured {
		mark(r, true)
	}
	if len(configured) == 0 {
		mark(unprivileged, true)
		// If every port is ephemeral, use them all. checkNATPorts then requires NAT source
		// addresses.
		mark(ephemeral, ephemeral.covers(unprivileged))
		mark(PortRange{0, unprivileged.First - 1}, false)
	}
	for _, f := range frontends {
		usable[f.Address.Port()] = false
	}

	var ports []uint16
	for port, ok := range &usable {
		if ok {
			ports = append(ports, uint16(port))
		}
	}
	return ports
}

// checkNATPorts returns an error if NAT would have no port. It also refuses NAT ports in the
// ephemeral range for a service that sends from the node's own address, where they could collide
// with the node's own connections.
func checkNATPorts(configured []PortRange, ephemeral PortRange, frontends []*frontend) error {
	usesNAT := slices.ContainsFunc(frontends, func(f *frontend) bool { return f.service.Forward == NAT })
	if usesNAT && len(natPorts(configured, ephemeral, frontends)) == 0 {
		return errors.New("the listen ports take all the NAT ports; widen node.natPorts")
	}

	i := slices.IndexFunc(frontends, func(f *frontend) bool {
		return f.service.Forward == NAT && len(f.sources()) == 0 && !f.Address.Addr().IsLoopback()
	})
	if i < 0 {
		return nil
	}
	name := frontends[i].service.Name
	advice := fmt.Sprintf("give service %q a source address, or narrow net.ipv4.ip_local_port_range", name)

	if len(configured) == 0 && ephemeral.covers(unprivileged) {
		return ServiceError{Service: name, Err: fmt.Errorf("the host's ephemeral ports %d-%d leave none for NAT; %s", ephemeral.First, ephemeral.Last, advice)}
	}
	for _, r := range configured {
		if r.First <= ephemeral.Last && ephemeral.First <= r.Last {
			return ServiceError{Service: name, Err: fmt.Errorf("NAT ports %d-%d overlap the host's ephemeral ports %d-%d; change node.natPorts, %s",
				r.First, r.Last, ephemeral.First, ephemeral.Last, advice)}
		}
	}
	return nil
}
