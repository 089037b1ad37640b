package test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/eventually"
	"github.com/lbd/lbd/internal/lab/labtest"
)

const (
	monitoringDir = "../monitoring"
	scrapeFile    = "prometheus.yml"
	rulesFile     = "lbd.rules.yml"

	prometheusAddress = "127.0.0.1:9090"
)

// installed is a command for a program that `make test-e2e` installs.
func installed(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		labtest.Skip(t, "this test needs "+program+"; run `make test-e2e`")
	}
	return exec.Command(program, args...)
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := installed(t, "promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%s: %v\n%s", cmd, err, output)
	}
}

func shipped(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(monitoringDir, name))
	check(t, err)
	return string(text)
}

// hastened is the only change to the shipped files: each duration is divided by
// 60, and is then at least a second.
func hastened(text string) string {
	return regexp.MustCompile(`\b\d+[smh]\b`).ReplaceAllStringFunc(text, func(written string) string {
		d, _ := time.ParseDuration(written) // The pattern admits no other.
		return fmt.Sprintf("%.0fs", max(d/60, time.Second).Seconds())
	})
}

// prometheus runs on a rig's node, where the shipped config looks for lbd.
type prometheus struct{ *rig }

func (r *rig) startPrometheus() prometheus {
	r.t.Helper()
	r.write(rulesFile, []byte(hastened(shipped(r.t, rulesFile))))
	r.start(r.node, installed(r.t, "prometheus", "--web.listen-address", prometheusAddress,
		"--config.file", r.write(scrapeFile, []byte(hastened(shipped(r.t, scrapeFile)))),
		"--storage.tsdb.path", filepath.Join(r.dir, "tsdb")))
	p := prometheus{r}
	p.await(`up{job="lbd"} == 1`)
	return p
}

type sample struct {
	labels map[string]string
	value  float64
}

func (p prometheus) query(expr string) ([]sample, error) {
	page, err := fetch(p.node, http.MethodGet, "http://"+prometheusAddress+"/api/v1/query?query="+url.QueryEscape(expr))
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
	var samples []sample
	for _, series := range answer.Data.Result {
		value, err := strconv.ParseFloat(strings.Trim(string(series.Value[1]), `"`), 64)
		if err != nil {
			return nil, err
		}
		samples = append(samples, sample{series.Metric, value})
	}
	return samples, nil
}

// await returns the query's first result that holds a number.
func (p prometheus) await(expr string) (samples []sample) {
	p.t.Helper()
	eventually.Succeeds(p.t, 2*patience, func() (err error) {
		if samples, err = p.query("(" + expr + ") > -Inf"); err == nil && len(samples) == 0 {
			err = fmt.Errorf("no data for %s", expr)
		}
		return err
	})
	return samples
}
