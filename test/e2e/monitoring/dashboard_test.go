package monitoring

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

// dashboard is the part of Grafana's model that the tests read.
type dashboard struct {
	Templating struct {
		List []struct{ Name, Type, Query, AllValue string }
	}
	Panels []panel
}

type panel struct {
	Type, Title string
	Datasource  struct{ UID string }
	Targets     []struct {
		Expr       string
		Datasource struct{ UID string }
	}
}

func shippedDashboard(t *testing.T) (d dashboard) {
	t.Helper()
	rig.Check(t, json.Unmarshal([]byte(rig.MonitoringFile(t, "dashboard.json")), &d))
	d.Panels = slices.DeleteFunc(d.Panels, func(p panel) bool { return p.Type == "row" })
	if len(d.Panels) == 0 {
		t.Fatal("the dashboard has no panels")
	}
	return d
}

// variables holds what Grafana would put in a query.
type variables map[string]string

func (v variables) in(query string) string {
	return os.Expand(query, func(name string) string {
		if name == "__rate_interval" {
			return "4s" // four scrapes
		}
		return v[name]
	})
}

// choices returns the variables set to "All", and each set to a value that it offers.
func choices(p rig.Prometheus, d dashboard) (all, one variables) {
	p.T.Helper()
	all, one = variables{}, variables{}
	for _, v := range d.Templating.List {
		if v.Type == "datasource" {
			continue
		}
		call := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`).FindStringSubmatch(v.Query)
		if call == nil {
			p.T.Fatalf("variable %s has the query %q, want label_values(SERIES, LABEL)", v.Name, v.Query)
		}
		all[v.Name], one[v.Name] = v.AllValue, p.Await(one.in(call[1]))[0].Labels[call[2]]
	}
	return all, one
}

func expectDataInEveryPanel(p rig.Prometheus, d dashboard) {
	p.T.Helper()
	all, one := choices(p, d)
	queries := 0
	for _, panel := range d.Panels {
		for _, target := range panel.Targets {
			p.Await(all.in(target.Expr))
			p.Await(one.in(target.Expr))
			queries++
		}
	}
	p.T.Logf("%d queries in %d panels have data, for all and for %v", queries, len(d.Panels), one)
}

func TestTheDashboardIsTiedToNoDataSource(t *testing.T) {
	d := shippedDashboard(t)
	first := d.Templating.List[0]
	if first.Type != "datasource" {
		t.Fatalf("the first variable is a %s, want a datasource", first.Type)
	}
	want := "${" + first.Name + "}"
	for _, panel := range d.Panels {
		if len(panel.Targets) == 0 {
			t.Errorf("%q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			if panel.Datasource.UID != want || target.Datasource.UID != want {
				t.Errorf("%q reads from %q and %q, want %s", panel.Title, panel.Datasource.UID, target.Datasource.UID, want)
			}
		}
	}
}
