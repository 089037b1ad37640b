package address

import "testing"

func TestNodesWithAnyObjectsInCommonChooseOneLease(t *testing.T) {
	const gateways, services, both Installation = "controllerName=a/b", "loadBalancerClass=", "controllerName=a/b loadBalancerClass="
	lease := func(name string, holder Installation) HolderLease {
		return HolderLease{Name: name, Installation: holder, Version: "1"}
	}
	first := services.Choose(nil).Name
	for name, c := range map[string]struct {
		node   Installation
		leases []HolderLease
		want   HolderLease
	}{
		"this node has turned Gateways on":       {both, []HolderLease{lease("x", services)}, lease("x", services)},
		"the holder has turned Gateways on":      {services, []HolderLease{lease("x", both)}, lease("x", both)},
		"this node has turned Services off":      {gateways, []HolderLease{lease("x", both)}, lease("x", both)},
		"two nodes have each created a Lease":    {services, []HolderLease{lease("y", services), lease("x", both)}, lease("x", both)},
		"the other holder has another class":     {services, []HolderLease{lease("x", services+"lbd")}, HolderLease{Name: first}},
		"the name is now another installation's": {services, []HolderLease{lease(first, gateways)}, HolderLease{Name: shortHash(first)}},
	} {
		if got := c.node.Choose(c.leases); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
