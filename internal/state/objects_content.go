package state

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

const objectsVersion = 1

// objectsContent holds the objects in the API's own form, so any lbd can translate them.
type objectsContent struct {
	Version int `json:"version"`
	model.Scope
	resource.Set
}

// valid reports whether each entry of each list is an object with a name.
func (c objectsContent) valid() bool {
	return !slices.ContainsFunc(lists(c.Set), func(l list) bool { return l.hasNameless })
}

// list is one list of a [resource.Set].
type list struct {
	// key is the list's name in the file.
	key     string
	objects iter.Seq[metav1.Object]
	// hasNameless is set if an entry is null or has no name.
	hasNameless bool
}

func lists(o resource.Set) []list {
	return []list{
		listOf("ingresses", o.Ingresses), listOf("ingressClasses", o.IngressClasses), listOf("services", o.Services),
		listOf("endpointSlices", o.EndpointSlices), listOf("secrets", o.Secrets), listOf("configMaps", o.ConfigMaps), listOf("policies", o.Policies),
		listOf("gatewayClasses", o.GatewayClasses), listOf("gateways", o.Gateways), listOf("listenerSets", o.ListenerSets),
		listOf("httpRoutes", o.HTTPRoutes), listOf("grpcRoutes", o.GRPCRoutes), listOf("tlsRoutes", o.TLSRoutes),
		listOf("tcpRoutes", o.TCPRoutes), listOf("udpRoutes", o.UDPRoutes), listOf("referenceGrants", o.ReferenceGrants),
		listOf("backendTLSPolicies", o.BackendTLSPolicies), listOf("namespaces", o.Namespaces), listOf("nodes", o.Nodes),
	}
}

func listOf[T any, O interface {
	*T
	metav1.Object
}](key string, objects []O) list {
	isNameless := func(o O) bool { return o == nil || o.GetName() == "" }
	return list{key: key, hasNameless: slices.ContainsFunc(objects, isNameless), objects: func(yield func(metav1.Object) bool) {
		for _, o := range objects {
			if !yield(o) {
				return
			}
		}
	}}
}

// encode writes the content one object at a time, so that the text of thousands of them is never in memory.
func (c objectsContent) encode(to io.Writer) error {
	head, _ := json.Marshal(struct {
		Version int `json:"version"`
		model.Scope
	}{c.Version, c.Scope}) // Strings cannot fail.
	w := bufio.NewWriterSize(to, 64<<10) // It keeps the first error for Flush to return.
	encoder := json.NewEncoder(w)
	_, _ = w.Write(bytes.TrimSuffix(head, []byte("}")))
	for _, l := range lists(c.Set) {
		separator, end := fmt.Sprintf(",\n%q:[\n", l.key), ""
		for object := range l.objects {
			_, _ = w.WriteString(separator)
			if err := encoder.Encode(object); err != nil {
				return err
			}
			separator, end = ",", "]"
		}
		_, _ = w.WriteString(end)
	}
	_, _ = w.WriteString("}\n")
	return w.Flush()
}
