package service

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/limit"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l4"
)

// loadBalancer is one version of a Service, with what can be known of it without any other object.
type loadBalancer struct {
	*corev1.Service
	origin   model.Origin
	families []model.Family
	// request is nil if the Service is to get no address.
	request *model.AddressRequest
	// allow holds the only clients that may connect, or is empty if all may.
	allow []netip.Prefix
	// closed is set if the Service has source ranges, but none that lbd can read.
	closed bool
	// proxyProtocol is empty unless the annotation has a valid value. tcpClosed is set if it has another.
	proxyProtocol l4.ProxyProtocol
	tcpClosed     bool
	faults        []fault
}

func parse(s *corev1.Service) *loadBalancer {
	lb := &loadBalancer{Service: s, origin: resource.OriginOf(model.KindService, s)}
	for _, family := range s.Spec.IPFamilies {
		lb.families = append(lb.families, model.Family(family))
	}
	if len(lb.families) == 0 {
		lb.families = []model.Family{model.IPv4}
	}
	lb.readRequest()
	lb.readSourceRanges()
	lb.readProxyProtocol()
	return lb
}

func (lb *loadBalancer) readRequest() {
	request := &model.AddressRequest{
		Object: lb.origin, Created: lb.CreationTimestamp.Time, Families: lb.families, Forwarded: true,
		EveryFamily: ptr.Deref(lb.Spec.IPFamilyPolicy, "") != corev1.IPFamilyPolicyPreferDualStack,
	}
	for _, ingress := range lb.Status.LoadBalancer.Ingress {
		if addr, err := netip.ParseAddr(ingress.IP); err == nil {
			request.Former = append(request.Former, addr)
		}
	}
	if _, key := lb.firstAnnotation(resource.SharingAnnotations); key != "" {
		request.SharingKey = lb.Namespace + "/" + key // Otherwise any namespace could put ports on another's address.
	}
	field, text := lb.requestedAddresses()
	var err error
	if request.Addresses, err = parseAddresses(text); err != nil {
		lb.faults = append(lb.faults, fault{InvalidAddress, fmt.Sprintf("%s: %v", field, err), "give at most one IP address of each family, with a comma between them"})
	}
	// A typing error does not take its address from a Service that has one, and gives none to a Service that has not.
	if err == nil || len(request.Former) > 0 {
		lb.request = request
	}
}

// requestedAddresses returns the name and the value of the annotation or field that asks for addresses.
func (lb *loadBalancer) requestedAddresses() (field, text string) {
	if name, text := lb.firstAnnotation(resource.AddressAnnotations); text != "" {
		return "the annotation " + name, text
	}
	return "spec.loadBalancerIP", lb.Spec.LoadBalancerIP
}

// firstAnnotation returns the first of the named annotations that has a value.
func (lb *loadBalancer) firstAnnotation(names []string) (name, value string) {
	for _, name := range names {
		if value := strings.TrimSpace(lb.Annotations[name]); value != "" {
			return name, value
		}
	}
	return "", ""
}

func parseAddresses(text string) (addresses []netip.Addr, _ error) {
	for _, entry := range splitList(text) {
		addr, err := netip.ParseAddr(entry)
		addr = addr.Unmap()
		switch {
		case err != nil || addr.Zone() != "":
			return nil, fmt.Errorf("%s is not an IP address", resource.Quote(entry))
		case addr.IsUnspecified(): // kube-vip takes this as a request for any address, from DHCP.
		case slices.ContainsFunc(addresses, func(other netip.Addr) bool { return other.Is4() == addr.Is4() }):
			return nil, fmt.Errorf("it has two %s addresses", model.FamilyOf(addr))
		default:
			addresses = append(addresses, addr)
		}
	}
	return addresses, nil
}

// splitList returns the entries of a list with commas, without the spaces around them.
func splitList(text string) (entries []string) {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	for entry := range strings.SplitSeq(text, ",") {
		entries = append(entries, strings.TrimSpace(entry))
	}
	return entries
}

// nobody is an allow list that no client is on. An empty list would admit every client.
var nobody = []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 32)}

// readSourceRanges sets the allow list. A range that lbd cannot use admits no client.
func (lb *loadBalancer) readSourceRanges() {
	ranges := lb.Spec.LoadBalancerSourceRanges
	if len(ranges) == 0 {
		ranges = splitList(lb.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey])
	}
	if len(ranges) > limit.AllowedPrefixes {
		cause := fmt.Sprintf("it has %d source ranges, and lbd admits only the clients of the first %d", len(ranges), limit.AllowedPrefixes)
		lb.faults, ranges = append(lb.faults, fault{InvalidSourceRange, cause, "list fewer, wider ranges"}), ranges[:limit.AllowedPrefixes]
	}
	var firstBad string
	for _, text := range ranges {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil {
			lb.allow = append(lb.allow, prefix.Masked())
		} else {
			firstBad = cmp.Or(firstBad, resource.Quote(text))
		}
	}
	if firstBad == "" {
		return
	}
	lb.faults = append(lb.faults, fault{InvalidSourceRange, fmt.Sprintf("the source range %s is not valid, and admits no client", firstBad), "write it like 10.0.0.0/8"})
	if len(lb.allow) == 0 {
		lb.allow, lb.closed = nobody, true
	}
}
