package rig

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
)

// The Prometheus config and rules in the monitoring folder.
const (
	ScrapeFile = "prometheus.yml"
	RulesFile  = "lbd.rules.yml"

	prometheusAddress = "127.0.0.1:9090"
)

// MonitoringFile returns the text of a file in the repository's monitoring folder.
func MonitoringFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(Path("monitoring", name))
	Check(t, err)
	return string(text)
}

// speedUp divides each duration in a Prometheus file by 60, down to a second. The tests change nothing
// else in those files.
func speedUp(text string) string {
	return regexp.MustCompile(`\b\d+[smh]\b`).ReplaceAllStringFunc(text, func(written string) string {
		d, _ := time.ParseDuration(written) // The pattern admits no other.
		return fmt.Sprintf("%.0fs", max(d/60, time.Second).Seconds())
	})
}

// Prometheus runs on a rig's node, where the shipped config looks for lbd.
type Prometheus struct{ *Rig }

// StartPrometheus starts Prometheus with the shipped config and rules, and waits for its first scrape.
func (r *Rig) StartPrometheus() Prometheus {
	r.T.Helper()
	r.Write(RulesFile, []byte(speedUp(MonitoringFile(r.T, RulesFile))))
	r.Start(r.Node, Installed(r.T, "prometheus", "--web.listen-address", prometheusAddress,
		"--config.file", r.Write(ScrapeFile, []byte(speedUp(MonitoringFile(r.T, ScrapeFile)))),
		"--storage.tsdb.path", filepath.Join(r.Dir, "tsdb")))
	p := Prometheus{r}
	p.Await(`up{job="lbd"} == 1`)
	return p
}

// Sample is one series of a query's result.
type Sample struct {
	Labels map[string]string
	value  float64
}

// Query evaluates a PromQL expression once.
func (p Prometheus) Query(expr string) ([]Sample, error) {
	page, err := Fetch(p.Node, http.MethodGet, "http://"+prometheusAddress+"/api/v1/query?query="+url.QueryEscape(expr))
	if err != nil {
		return nil, err
	}
	var answer struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.RawMessage // the time, and the value as a string
			}
		}
	}
	if err := json.Unmarshal([]byte(page), &answer); err != nil {
		return nil, err
	}
	var samples []Sample
	for _, series := range answer.Data.Result {
		value, err := strconv.ParseFloat(strings.Trim(string(series.Value[1]), `"`), 64)
		if err != nil {
			return nil, err
		}
		samples = append(samples, Sample{series.Metric, value})
	}
	return samples, nil
}

// Await repeats a query until its result has a value that is not NaN.
func (p Prometheus) Await(expr string) (samples []Sample) {
	p.T.Helper()
	eventually.Succeeds(p.T, 2*Patience, func() (err error) {
		if samples, err = p.Query("(" + expr + ") > -Inf"); err == nil && len(samples) == 0 {
			err = fmt.Errorf("no data for %s", expr)
		}
		return err
	})
	return samples
}
