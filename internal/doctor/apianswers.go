package doctor

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/lbd/lbd/internal/cluster"
	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/kube"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/pool"
)

// clusterTimeout bounds the queries to the Kubernetes API, which leaves time to contact the backends that it lists.
const clusterTimeout = 12 * time.Second

// apiAnswers holds the Kubernetes API's answers to doctor's queries.
type apiAnswers struct {
	// setUpErr says why no Kubernetes client could be created. err says why a query to the API failed.
	setUpErr, err error
	user          string
	// watchRights holds the rights that lbd needs to watch objects.
	watchRights []kube.Right
	// drainRights holds the rights that `lbd drain --cluster` needs, to write the Leases that tell every node to drain
	// a backend.
	drainRights []kube.Right
	// lacking holds the rights in watchRights and drainRights that the user does not have.
	lacking   []kube.Right
	endpoints map[model.Endpoints]kube.Membership
	// policies is set if the API has the XBackendTrafficPolicy CRD. That is checked only with l7.ingress.
	policies bool
	// objects and preview are nil unless the config has Gateways or LoadBalancer Services, and doctor could read those.
	// objectsErr says why it could not.
	objects    *kube.Snapshot
	preview    *cluster.Preview
	objectsErr error
}

func (e *environment) askCluster(ctx context.Context) apiAnswers {
	if e.Kubernetes == nil {
		return apiAnswers{}
	}
	ctx, cancel := context.WithTimeout(ctx, clusterTimeout)
	defer cancel()
	answer := make(chan apiAnswers, 1)
	go func() { answer <- e.callCluster(ctx) }()
	select {
	case c := <-answer:
		return c
	case <-time.After(clusterTimeout + time.Second):
		// callCluster has outlived ctx. client-go has no timeout for a kubeconfig's exec credential plugin, so that is
		// the likely cause.
		return apiAnswers{setUpErr: errors.New("the kubeconfig's exec plugin does not return; try it with kubectl --kubeconfig")}
	}
}

func (e *environment) callCluster(ctx context.Context) (c apiAnswers) {
	client, err := kube.New(e.Config, slog.New(slog.DiscardHandler), func() {})
	if err != nil {
		return apiAnswers{setUpErr: err}
	}
	defer client.Close()
	if p := e.Pool(e.Kubernetes.Pool); p != nil {
		client.SetServers(e.apiServers(p))
	}
	if e.HasClusterServices() {
		client.WatchAddresses(e.Kubernetes.LeaseNamespace)
	}
	if c.watchRights, c.drainRights = client.Rights(); len(c.watchRights) == 0 {
		return c
	}
	if c.user, c.lacking, c.err = client.Review(ctx, slices.Concat(c.watchRights, c.drainRights)); c.err != nil {
		return c
	}
	if len(e.IngressClasses()) > 0 {
		if c.policies, c.err = client.HasPolicyCRD(ctx); c.err != nil {
			return c
		}
	}
	c.endpoints = map[model.Endpoints]kube.Membership{}
	for _, p := range e.Pools {
		if p.Endpoints == nil {
			continue
		}
		membership, err := client.ListEndpoints(ctx, *p.Endpoints)
		if !apierrors.IsForbidden(err) { // checkRights reports a missing right.
			membership.Err = cmp.Or(err, membership.Err)
			c.endpoints[*p.Endpoints] = membership
		}
	}
	if e.HasClusterServices() {
		c.objectsErr = c.readObjects(ctx, client, e.Config)
	}
	return c
}

// readObjects reads and translates the Gateways and Services, and asks for the further rights that those need.
func (c *apiAnswers) readObjects(ctx context.Context, client *kube.Client, cfg *config.Config) (err error) {
	if c.objects, err = client.ReadObjects(ctx, cfg); err != nil {
		return err
	}
	if c.preview = cluster.NewPreview(cfg, c.objects.Set); len(c.preview.Gateways.Statuses.GatewayServices) == 0 {
		return nil
	}
	rights := kube.GatewayServiceRights()
	_, lacking, err := client.Review(ctx, rights)
	c.watchRights, c.lacking = append(c.watchRights, rights...), append(c.lacking, lacking...)
	return err
}

// lacksCRD reports whether a resource is known not to be installed.
func (c *apiAnswers) lacksCRD(resource string) bool {
	if c.objects == nil {
		return resource == kube.PolicyResource && !c.policies
	}
	return slices.ContainsFunc(c.objects.Missing, func(k kube.UnreadKind) bool { return k.Resource == resource })
}

// apiServers returns a pool's backends as API servers. It marks a backend as ready if the running lbd sends it new work.
func (e *environment) apiServers(p *model.Pool) (servers []pool.Backend) {
	running, _ := e.status.Pool(p.Name)
	for _, b := range p.Backends {
		server := pool.Backend{}
		server.Address, server.Host = b.Address, b.Host
		if state, _ := running.Backend(b.Name); state.EffectiveWeight > 0 {
			server.State = pool.Ready
		}
		servers = append(servers, server)
	}
	return servers
}

// kubeconfig returns the kubeconfig's settings, or nil if the config names none that can be read.
func (e *environment) kubeconfig() *rest.Config {
	if e.Kubernetes == nil || e.Kubernetes.Kubeconfig == "" {
		return nil
	}
	settings, _ := e.APISettings()
	return settings
}

// apiAddress returns the IP address and port of the kubeconfig's server. The result is an invalid AddrPort if there is
// no kubeconfig, or if it identifies the server by a host name, in its URL or in tls-server-name.
func (e *environment) apiAddress() netip.AddrPort {
	settings := e.kubeconfig()
	if settings == nil || settings.ServerName != "" {
		return netip.AddrPort{}
	}
	server, _, err := rest.DefaultServerUrlFor(settings)
	if err != nil {
		return netip.AddrPort{}
	}
	addr, _ := netip.ParseAddr(server.Hostname())
	port, _ := strconv.ParseUint(cmp.Or(server.Port(), "443"), 10, 16)
	return netip.AddrPortFrom(addr, uint16(port))
}
