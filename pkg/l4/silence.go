package l4

import "time"

// maxSilence is how long a client may send nothing before it is asked. Tests shorten it.
var maxSilence = 30 * time.Second

// askedPerUpkeep bounds the packets that a table full of idle flows causes.
const askedPerUpkeep = 1000

// askSilentClients finds the connections that a backend has reset where its replies
// bypass this node, and which would count until their idle timeout. A client that
// has lost its socket answers with a reset, and that ends the flow.
func (k *kernel) askSilentClients() error {
	flows, err := k.maps.Silent(maxSilence, askedPerUpkeep)
	for _, flow := range flows {
		// A client that cannot be reached is left to the idle timeout.
		_ = k.sender.KeepAlive(flow.Target.Address, flow.Client, flow.ClientExpects, flow.BackendExpects)
	}
	return err
}
