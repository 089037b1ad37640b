package test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"
)

func TestPromtoolAcceptsTheConfigAndPassesTheRules(t *testing.T) {
	t.Parallel()
	promtool(t, "", "check", "config", "--lint-fatal", filepath.Join(monitoringDir, scrapeFile))
	promtool(t, "", "check", "rules", "--lint-fatal", filepath.Join(monitoringDir, rulesFile))
	tests, err := filepath.Glob(filepath.Join(monitoringDir, "tests", "*.yml"))
	check(t, err)
	promtool(t, "", append([]string{"test", "rules"}, tests...)...)
}

// absentAPI is a kubeconfig whose server refuses connections, which is enough for
// lbd to have the series about Kubernetes.
const absentAPI = `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", certificate-authority: api.crt}}], users: [{name: u, user: {token: none}}]}`

func TestPrometheusAlertsOnSkewAndFeedsTheDashboard(t *testing.T) {
	t.Parallel()
	const skewed = `ALERTS{alertname="LbdPoolSkewed", alertstate="firing", pool="pool", measure="connections"}`
	r, _ := serving(t, modes[1])
	r.mustRun("drain", "pool/b3")
	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	first := r.open(90)
	for _, c := range first {
		clients.Go(func() {
			if next := r.redial(c); next != nil {
				<-t.Context().Done()
				next.Close()
			}
		})
	}
	r.mustRun("undrain", "pool/b3")
	r.awaitState(ready, "b3")

	p, d := r.startPrometheus(), shippedDashboard(t)
	all, _ := p.choices(d)
	// lbd, the rules and the dashboard's first panel each work the skew out.
	expectSkew := func(comparison string) {
		t.Helper()
		for _, skew := range []string{`lbd_pool_skew_ratio`, `pool:lbd_skew:ratio`, all.in(d.Panels[0].Targets[0].Expr)} {
			p.await(fmt.Sprintf("round(%s, 0.01) %s", skew, comparison))
		}
	}
	start := time.Now()
	p.await(skewed)
	t.Logf("the alert fired %v after the first scrape", ms(time.Since(start)))
	expectSkew("== 1.5")

	t.Log(r.mustRun("rebalance", "service", "--reset"))
	expectSkew("< 1.11")
	// A failed scrape would clear it too, but would leave no skew.
	p.await(`pool:lbd_skew:ratio < 1.11 unless on () ALERTS`)
	// On a busy machine, a few seconds without a scrape fire the two that tell of that.
	others, err := p.query(`count_over_time(ALERTS{alertname!~"LbdPoolSkewed|LbdDown|LbdNotScraped", alertstate="firing"}[1h])`)
	check(t, err)
	if len(others) > 0 {
		t.Errorf("other alerts fired: %v", others)
	}

	first.close() // They could not come back to a port that has gone.
	withL7("routes: [" + retryRoute + "]")(&r.config)
	r.config.setPoolKey("retryConstraint", "{budget: {percent: 0}, minRetryRate: {count: 1, interval: 1h}}")
	r.config.setPoolKey("lease", "{selector: app=b}")
	r.config.kubernetes = []string{"kubeconfig: " + r.write("kubeconfig", []byte(absentAPI))}
	// A peer that is away is enough for the series about sync.
	r.config.node = []string{fmt.Sprintf("sync: {listen: 127.0.0.1:9181, peers: [127.0.0.1:9182], keyFile: %q}", r.write("sync.key", []byte("sixteen-bytes-ok")))}
	r.config.service = []string{"vip: external"}
	// A CA file that is then emptied gives those about certificates.
	r.write("api.crt", newPKI(t, "ca", time.Hour).CertPEM)
	r.reload()
	r.write("api.crt", nil)
	r.awaitState(ready, "b1", "b2", "b3")
	conn := r.connect(caller{})
	during(t, func() {
		p.expectDataInEveryPanel(d)
		p.expectEverySeriesOfTheRules()
		p.await(`ALERTS{alertname="LbdRetryBudgetSpent", alertstate="firing", pool="pool"}`)
		p.await(`ALERTS{alertname="LbdPeerAway", alertstate="firing", peer="127.0.0.1:9182"}`)
	}, func() error {
		time.Sleep(20 * time.Millisecond) // a light load
		_, err := conn.call(http.MethodGet, "/fail", "")
		return err
	})

	page, err := r.get("/metrics")
	check(t, err)
	promtool(t, page, "check", "metrics")

	_ = r.lbd.Stop(syscall.SIGKILL)
	p.await(`ALERTS{alertname="LbdDown", alertstate="firing"}`)
}

// expectEverySeriesOfTheRules finds a name or a label that the rules and their unit
// tests spell alike, and lbd otherwise.
func (p prometheus) expectEverySeriesOfTheRules() {
	p.t.Helper()
	selectors := map[string]bool{}
	for _, s := range regexp.MustCompile(`[ (]lbd_\w+(\{.*?\})?`).FindAllString(shipped(p.t, rulesFile), -1) {
		selectors[s[1:]] = true
	}
	for selector := range selectors {
		p.await(selector)
	}
}
