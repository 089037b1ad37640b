package monitoring

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/pkg/l4"
	"github.com/lbd/lbd/test/internal/rig"
)

func TestPromtoolAcceptsTheConfigAndPassesTheRules(t *testing.T) {
	rig.Parallel(t)
	promtool(t, "", "check", "config", "--lint-fatal", rig.Path("monitoring", rig.ScrapeFile))
	promtool(t, "", "check", "rules", "--lint-fatal", rig.Path("monitoring", rig.RulesFile))
	tests, err := filepath.Glob(rig.Path("monitoring", "tests", "*.yml"))
	rig.Check(t, err)
	promtool(t, "", append([]string{"test", "rules"}, tests...)...)
}

// absentAPI is a kubeconfig whose server refuses connections, which is enough for
// lbd to have the series about Kubernetes.
const absentAPI = `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", certificate-authority: api.crt}}], users: [{name: u, user: {token: none}}]}`

func TestPrometheusAlertsOnSkewAndFeedsTheDashboard(t *testing.T) {
	rig.Parallel(t)
	const skewed = `ALERTS{alertname="LbdPoolSkewed", alertstate="firing", pool="pool", measure="connections"}`
	r, _ := rig.Serving(t, rig.Modes[1])
	r.MustRun("drain", "pool/b3")
	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	first := r.Open(90)
	for _, c := range first {
		clients.Go(func() {
			if next := r.Redial(c); next != nil {
				<-t.Context().Done()
				next.Close()
			}
		})
	}
	r.MustRun("undrain", "pool/b3")
	r.AwaitState(rig.Ready, "b3")

	p, d := r.StartPrometheus(), shippedDashboard(t)
	all, _ := choices(p, d)
	// lbd, the rules and the dashboard's first panel each work the skew out.
	expectSkew := func(comparison string) {
		t.Helper()
		for _, skew := range []string{`lbd_pool_skew_ratio`, `pool:lbd_skew:ratio`, all.in(d.Panels[0].Targets[0].Expr)} {
			p.Await(fmt.Sprintf("round(%s, 0.01) %s", skew, comparison))
		}
	}
	start := time.Now()
	p.Await(skewed)
	t.Logf("the alert fired %v after the first scrape", rig.Round(time.Since(start)))
	expectSkew("== 1.5")

	t.Log(r.MustRun("rebalance", "service", "--reset"))
	expectSkew("< 1.11")
	// A failed scrape would clear it too, but would leave no skew.
	p.Await(`pool:lbd_skew:ratio < 1.11 unless on () ALERTS`)
	// On a busy machine, a few seconds without a scrape fire the two that tell of that.
	others, err := p.Query(`count_over_time(ALERTS{alertname!~"LbdPoolSkewed|LbdDown|LbdNotScraped", alertstate="firing"}[1h])`)
	rig.Check(t, err)
	if len(others) > 0 {
		t.Errorf("other alerts fired: %v", others)
	}

	// Under least-load, all three go by load. One busy client makes that uneven, though the connections are even.
	balance := r.Config.Mode.Balance
	r.Config.Mode.Balance = l4.LeastLoad
	r.Reload()
	busy := r.Open(1)
	rig.During(t, func() {
		for _, skew := range []string{`lbd_pool_skew_ratio{measure="load"}`, `pool:lbd_skew:ratio{measure="load"}`, all.in(d.Panels[0].Targets[0].Expr)} {
			p.Await(fmt.Sprintf("(%s) > 1.5", skew))
		}
	}, busy[0].Ping)
	busy.Close()
	r.Config.Mode.Balance = balance

	first.Close() // They could not come back to a port that has gone.
	rig.WithL7("routes: [" + rig.RetryRoute + "]")(&r.Config)
	r.Config.SetPoolKey("retryConstraint", "{budget: {percent: 0}, minRetryRate: {count: 1, interval: 1h}}")
	r.Config.SetPoolKey("lease", "{selector: app=b}")
	r.Config.Kubernetes = []string{"kubeconfig: " + r.Write("kubeconfig", []byte(absentAPI))}
	// A peer that is away is enough for the series about sync.
	r.Config.Node = []string{fmt.Sprintf("sync: {listen: 127.0.0.1:9181, peers: [127.0.0.1:9182], keyFile: %q}", r.Write("sync.key", []byte("sixteen-bytes-ok")))}
	r.Config.Service = []string{"vip: external"}
	// A CA file that is then emptied gives those about certificates.
	r.Write("api.crt", rig.NewCertSet(t, "ca", time.Hour).CertPEM)
	r.Reload()
	r.Write("api.crt", nil)
	r.AwaitState(rig.Ready, "b1", "b2", "b3")
	conn := r.Connect(rig.WebOptions{})
	rig.During(t, func() {
		expectDataInEveryPanel(p, d)
		expectEverySeriesOfTheRules(p)
		p.Await(`ALERTS{alertname="LbdRetryBudgetSpent", alertstate="firing", pool="pool"}`)
		p.Await(`ALERTS{alertname="LbdPeerAway", alertstate="firing", peer="127.0.0.1:9182"}`)
	}, func() error {
		time.Sleep(20 * time.Millisecond) // a light load
		_, err := conn.Call(http.MethodGet, "/fail", "")
		return err
	})

	page, err := r.Get("/metrics")
	rig.Check(t, err)
	promtool(t, page, "check", "metrics")

	_ = r.LBD.Stop(syscall.SIGKILL)
	p.Await(`ALERTS{alertname="LbdDown", alertstate="firing"}`)
}

// expectEverySeriesOfTheRules finds a name or a label that the rules and their unit
// tests spell alike, and lbd otherwise.
func expectEverySeriesOfTheRules(p rig.Prometheus) {
	p.T.Helper()
	selectors := map[string]bool{}
	for _, s := range regexp.MustCompile(`[ (]lbd_\w+(\{.*?\})?`).FindAllString(rig.MonitoringFile(p.T, rig.RulesFile), -1) {
		// The series about addresses need a cluster, so the tests in e2e/gateway look for those. The load needs least-load at L4.
		if !strings.HasPrefix(s[1:], "lbd_kubernetes_addresses_") && s[1:] != "lbd_backend_load" {
			selectors[s[1:]] = true
		}
	}
	for selector := range selectors {
		p.Await(selector)
	}
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := rig.Installed(t, "promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", cmd, err, output)
	}
}
