package l7

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// Mirror is a [Filter] that sends a copy of a request elsewhere, once its body has arrived, and discards the response. The
// request itself never waits for the copy, and does not depend on it. No copy is sent if the body is over 4 MiB,
// or if too many copies are under way. A copy has no trailers, and asks for no upgrade.
type Mirror struct {
	// Pool, unless empty, gets the copies in place of the URL's host.
	Pool string
	// URL is as in [ExternalAuth], but cannot name the request's own host. It may be empty if there is a Pool. If the URL has no path,
	// the copy keeps the request's path. If the URL has neither a query nor a variable, the copy keeps the request's query.
	URL Template
	// Host is the copy's Host header. It defaults to the URL's host, or else the request's host.
	Host Template
	// Percent is the share of the requests that is copied, from 0 to 100.
	Percent float64
	// OmitBody sends each copy at once, and without the request's body.
	OmitBody bool
	// Untrusted and TLS are as in [ExternalAuth].
	Untrusted bool
	TLS       *tls.Config
}

// mirroredBy is a header that names each mirror which has copied a request. It stops copies from looping, even through another proxy.
const mirroredBy = "x-mirrored-by"

// mirror is a [Mirror] that is ready for requests.
type mirror struct {
	Mirror
	url       authURL
	host      template
	routeName string
	// identity tells this mirror from the proxy's others, and lasts from one Config to the next.
	identity string
	// open counts the mirror's copies that are under way.
	open atomic.Int64
}

// Check returns the error that [Proxy.Apply] would report for the filter on a route with the given Host.
func (m Mirror) Check(host string) error {
	_, err := m.prepare(&Route{Host: host})
	return err
}

func (m Mirror) prepare(route *Route) (_ filter, err error) {
	p := &mirror{Mirror: m, routeName: route.Name, identity: route.Name + " " + m.Pool + " " + string(m.URL)}
	switch {
	case !(m.Percent >= 0 && m.Percent <= 100): // This form also rejects NaN.
		return filter{}, fmt.Errorf("a mirror of %v percent; give 0 to 100", m.Percent)
	case m.URL == "" && m.Pool == "":
		return filter{}, errors.New("a mirror needs a Pool or a URL")
	case m.URL != "":
		if p.url, err = parseAuthURL(m.URL, route.Host); err != nil {
			return filter{}, fmt.Errorf("the mirror's URL %w", err)
		}
		if p.url.host == "" {
			return filter{}, errors.New("the mirror's URL names the request's own host")
		}
		p.url.target.keepsQuery = !p.url.varies && !strings.Contains(string(m.URL), "?")
	}
	if p.host, err = m.Host.compile(); err != nil {
		return filter{}, fmt.Errorf("the mirror's host %w", err)
	}
	return filter{onRequest: p.onRequest}, nil
}

func (m *mirror) onRequest(x *exchange) {
	marked := func(f stream.Field) bool { return f.Name == mirroredBy && f.Value == m.mark(x) }
	if rand.Float64()*100 >= m.Percent || slices.ContainsFunc(x.head.Fields, marked) {
		return
	}
	head, err := m.newRequest(x)
	if err == nil {
		err = m.startCopy(x, head)
	}
	if err != nil {
		x.client.worker.mirrorFailed(x.destination, err)
	}
}

// mark returns the mirror's name in the X-Mirrored-By header. Each proxy has its own, from a random seed, since a client that
// could work it out could keep its requests from being copied.
func (m *mirror) mark(x *exchange) string {
	return strconv.FormatUint(maphash.String(x.client.worker.mirrors.seed, m.identity), 16)
}

// newRequest returns the head of an exchange's copy, without a length.
func (m *mirror) newRequest(x *exchange) (_ *stream.Head, err error) {
	head := &stream.Head{Method: x.head.Method, Authority: x.head.Authority, Target: x.head.Target, Length: stream.UnknownLength}
	if len(m.url.target.parts) > 0 {
		if head.Target, err = m.url.expandTarget(x); err != nil {
			return nil, err
		}
	}
	if m.URL != "" {
		head.Authority = m.url.authority(x)
	}
	if head.Authority = cmp.Or(m.host.expand(x), head.Authority); !stream.ValidAuthority(head.Authority) {
		return nil, errors.New("the mirror's host is not a valid Host header")
	}
	head.Fields = slices.DeleteFunc(slices.Clone(x.head.Fields), func(f stream.Field) bool {
		return f.Slot != stream.NoSlot || f.Name == "content-length" || f.Name == "expect" || f.Name == "trailer"
	})
	head.Fields = append(head.Fields, stream.Field{Name: mirroredBy, Spelling: "X-Mirrored-By", Value: m.mark(x)})
	return head, nil
}

// MirrorPools returns the pools that the [Mirror] filters of the route and of its split name.
func (r Route) MirrorPools() (pools []string) {
	for _, f := range r.Filters {
		if m, ok := f.(Mirror); ok && m.Pool != "" {
			pools = append(pools, m.Pool)
		}
	}
	for _, share := range r.Split {
		pools = append(pools, Route{Filters: share.Filters}.MirrorPools()...)
	}
	return pools
}

// mirrorDestination returns the destination under which a route's copies to a pool are counted.
func mirrorDestination(service, route, pool string) destination {
	return plainDestination(service, route+"#mirror", pool)
}
