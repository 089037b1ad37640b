package config

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/pkg/l7"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// minimal is the least that loads. Tests append top-level keys, or keys of its pool.
const minimal = `version: 1
services:
  - {name: web, listen: 10.0.0.100:80, pool: web}
pools:
  - name: web
    backends: [{address: 10.0.0.11:80}]
`

// withL7 returns the minimal file with these keys under its service's l7.
func withL7(keys string) string {
	return strings.Replace(minimal, "pool: web", "pool: web, l7: {"+keys+"}", 1)
}

func contentOf(tb testing.TB, path string) string {
	tb.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		tb.Fatal(err)
	}
	return string(data)
}

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func glob(tb testing.TB, pattern string) []string {
	tb.Helper()
	paths, err := filepath.Glob(pattern)
	if err != nil || len(paths) == 0 {
		tb.Fatalf("nothing matches %s: %v", pattern, err)
	}
	return paths
}

// inTempDir moves the test to an empty folder, and returns that.
func inTempDir(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	t.Chdir(dir)
	return dir
}

// loadText loads text as lbd.yaml in the current folder.
func loadText(t *testing.T, text string) (*Config, error) {
	t.Helper()
	write(t, "lbd.yaml", text)
	return Load("lbd.yaml")
}

func mustLoad(t *testing.T, text string) *Config {
	t.Helper()
	cfg, err := loadText(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// wantProblem checks that err is one line, which starts with prefix and holds part.
func wantProblem(t *testing.T, err error, prefix, part string) {
	t.Helper()
	got := fmt.Sprint(err)
	if !strings.HasPrefix(got, prefix) || !strings.Contains(got, part) || strings.Contains(got, "\n") {
		t.Errorf("got  %s\nwant %s...%s...", got, prefix, part)
	}
}

// describe writes out every field of cfg.
func describe(cfg *Config) string {
	var b strings.Builder
	node := cfg.Node
	node.Sync = nil
	fmt.Fprintf(&b, "node %s\n", withoutNils(node))
	if sync := cfg.Node.Sync; sync != nil {
		fmt.Fprintf(&b, "  sync {Listen:%v Peers:%v Key:%q KeyFile:%s}\n", sync.Listen, sync.Peers, sync.Key, sync.KeyFile)
	}
	if k := cfg.Kubernetes; k != nil {
		fmt.Fprintf(&b, "kubernetes {Kubeconfig:%s Pool:%s}\n", k.Kubeconfig, k.Pool)
		if cfg.HasClusterServices() {
			fmt.Fprintf(&b, "  addresses %v vip %s gateways %+v loadBalancers %+v\n", k.Addresses, k.VIP, k.Gateways, k.LoadBalancers)
		}
	}
	for _, s := range cfg.Services {
		proxy := s.L7
		s.L7 = nil
		fmt.Fprintf(&b, "service %s\n", withoutNils(s))
		if proxy != nil {
			describeL7(&b, *proxy)
		}
	}
	for _, p := range cfg.Pools {
		config, endpoints, lease := p.TLS, p.Endpoints, p.Lease
		p.TLS, p.Health.TLS, p.Endpoints, p.Lease = nil, nil, nil, nil
		fmt.Fprintf(&b, "pool %s\n", withoutNils(p))
		if config != nil {
			fmt.Fprintf(&b, "  tls {ServerName:%s InsecureSkipVerify:%t}\n", config.ServerName, config.InsecureSkipVerify)
		}
		if endpoints != nil {
			fmt.Fprintf(&b, "  endpoints %+v\n", *endpoints)
		}
		if lease != nil {
			fmt.Fprintf(&b, "  lease %+v\n", *lease)
		}
	}
	return b.String()
}

func describeL7(b *strings.Builder, proxy model.L7) {
	routes, ingress, server := proxy.Routes, proxy.Ingress, proxy.TLS
	proxy.Routes, proxy.Ingress, proxy.TLS = nil, nil, nil
	fmt.Fprintf(b, "  l7 %s\n", strings.Replace(withoutNils(proxy), " Routes:[]", "", 1))
	if server != nil {
		fmt.Fprintf(b, "  tls with %d certificates\n", len(server.Certificates))
	}
	if ingress != nil {
		fmt.Fprintf(b, "  ingress %+v\n", *ingress)
	}
	for _, route := range routes {
		canary, retry := route.Canary, route.Retry
		route.Canary, route.Retry = nil, nil
		pages := route.ErrorPages
		route.ErrorPages = nil
		buffering := route.Buffering
		route.Buffering = nil
		sessions := route.SessionPersistence
		route.SessionPersistence = nil
		fmt.Fprintf(b, "  route %s\n", withoutNils(route))
		if sessions != nil {
			fmt.Fprintf(b, "    sessions %#v\n", *sessions)
		}
		if buffering != nil {
			fmt.Fprintf(b, "    buffering %+v\n", *buffering)
		}
		if canary != nil {
			fmt.Fprintf(b, "    canary %s\n", withoutNils(*canary))
		}
		if pages != nil {
			fmt.Fprintf(b, "    errorPages %+v\n", *pages)
		}
		if retry != nil {
			fmt.Fprintf(b, "    retry %+v\n", *retry)
		}
	}
}

// nilField matches nil fields, and the zero values of those that only the cluster sets.
var nilField = regexp.MustCompile(` (\w+:<nil>|(Origin|BudgetPolicy):/|Created:0001-01-01 00:00:00 \+0000 UTC|(Discovered|Hosts|Expect):\[\]|Headers:map\[\]|(Backup|IgnoreSessions|External|TLSOnlyForTLSClients|YieldsNamedHosts|OnlyClients):false|(Host|FallbackPool):\B)`)

func withoutNils[T Node | model.Service | model.Pool | model.L7 | l7.Route | l7.Canary](v T) string {
	return nilField.ReplaceAllString(fmt.Sprintf("%+v", v), "")
}

// TestGolden compares each file's config, or its errors, with the .golden
// file beside it.
func TestGolden(t *testing.T) {
	here, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range glob(t, "testdata/*/*.yaml") {
		t.Run(path, func(t *testing.T) {
			cfg, err := Load(path)
			if valid := strings.HasPrefix(path, "testdata/valid/"); valid != (err == nil) || valid != (cfg != nil) {
				t.Fatalf("Load = %v, %v", cfg, err)
			}
			got := fmt.Sprintln(err)
			if err == nil {
				got = describe(cfg)
			}
			got = strings.NewReplacer(here, "$PWD", path, filepath.Base(path)).Replace(got)

			golden := strings.TrimSuffix(path, ".yaml") + ".golden"
			if *update {
				write(t, golden, got)
			}
			if diff := cmp.Diff(contentOf(t, golden), got); diff != "" {
				t.Errorf("(-want +got)\n%s", diff)
			}
		})
	}
}

func TestExamplesLoad(t *testing.T) {
	for _, path := range glob(t, "../../examples/*.yaml") {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text := contentOf(t, path)
			inKubeconfigDir(t)
			write(t, "sync.key", someKey)
			writeKeyPair(t, "orders")
			writeKeyPair(t, "front-proxy-client")
			expectUsable(t, mustLoad(t, strings.NewReplacer("/etc/kubernetes/pki/", "", "pki/", "").Replace(text)))
		})
	}
}

func TestPoolByName(t *testing.T) {
	inTempDir(t)
	cfg := mustLoad(t, minimal+"  - {name: spare, backends: [{address: 10.0.0.12:80}]}")
	if got := cfg.Pool("spare"); got != &cfg.Pools[1] {
		t.Errorf("Pool(spare) = %+v", got)
	}
	if got := cfg.Pool("absent"); got != nil {
		t.Errorf("Pool(absent) = %+v", got)
	}
}

func TestModelHasEveryServiceAndPool(t *testing.T) {
	inTempDir(t)
	cfg := mustLoad(t, minimal+"  - {name: spare, backends: [{address: 10.0.0.12:80}]}")
	m := cfg.Model()
	if len(m.Services) != 1 || !m.Services[0].Origin.IsFile() || !slices.Equal(m.Pools, []*model.Pool{cfg.Pool("web"), cfg.Pool("spare")}) {
		t.Errorf("Model = %+v", m)
	}
}

func TestUnreadableFile(t *testing.T) {
	inTempDir(t)
	_, err := Load("absent.yaml")
	wantProblem(t, err, "read the config: ", "absent.yaml: no such file")
	_, err = Load(".")
	wantProblem(t, err, "read the config: ", "is a directory")
}

// FuzzLoad checks that any text gives a usable config or else placed errors.
func FuzzLoad(f *testing.F) {
	namesFile := regexp.MustCompile(`.*(File|kubeconfig).*\n`)
	for _, path := range glob(f, "testdata/*/*.yaml") {
		text := contentOf(f, path)
		if f.Add(text); namesFile.MatchString(text) {
			f.Add(namesFile.ReplaceAllString(text, "")) // This one keeps the slashes of its paths and networks.
		}
	}
	for _, seed := range []string{"", "&a [*a]", "<<: &a {<<: *a}", "a: [", "? {}\n: !x", "---\n---\n- 1", "\xff"} {
		f.Add(seed)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if (strings.Contains(text, "File") || strings.Contains(text, "kubeconfig")) && strings.ContainsAny(text, `/\`) {
			text = strings.NewReplacer("/", "", `\`, "").Replace(text) // Read nothing outside dir.
		}
		r := &reader{file: "lbd.yaml", dir: dir}
		dirs, sure := r.dirs([]byte(text))
		cfg, err := r.load([]byte(text))
		if (cfg == nil) == (err == nil) {
			t.Fatalf("load = %v, %v", cfg, err)
		}
		for _, p := range r.problems {
			if p.line < 1 || p.column < 1 || strings.Contains(p.message, "\n") {
				t.Errorf("ill-formed problem %+v", p)
			}
		}
		if err != nil {
			return
		}
		if sure && dirs != cfg.Node.Dirs {
			t.Errorf("dirs = %+v, but load gives %+v", dirs, cfg.Node.Dirs)
		}
		expectUsable(t, cfg)
	})
}

func expectUsable(t *testing.T, cfg *Config) {
	t.Helper()
	for _, s := range cfg.Services {
		if s.Name == "" || len(s.Listen) == 0 || s.IdleTimeout <= 0 || len(s.Pools())+len(s.SNI) == 0 && s.IngressClass() == "" && (s.L7 == nil || len(s.L7.Routes) == 0) {
			t.Errorf("unusable service %+v", s)
		}
		for _, name := range s.Pools() {
			if pool := cfg.Pool(name); pool == nil || len(pool.Backends)+len(pool.Hosts) == 0 && pool.Endpoints == nil {
				t.Errorf("service %q has the unusable pool %q: %+v", s.Name, name, pool)
			}
		}
	}
	for _, p := range cfg.Pools {
		if cfg.Kubernetes == nil && (p.Endpoints != nil || p.Lease != nil) {
			t.Errorf("pool %q needs the API, and there is none", p.Name)
		}
	}
	// What "lbd check" passes, the L7 tier must take.
	proxy := l7.New(l7.Options{})
	defer proxy.Close()
	var all l7.Config
	for _, p := range cfg.Pools {
		all.Pools = append(all.Pools, l7.Pool{Name: p.Name, Protocol: p.Protocol, TLS: p.TLS, Identity: p.Identity, RetryBudget: &p.RetryBudget})
	}
	for _, s := range cfg.Services {
		if s.L7 != nil {
			all.Services = append(all.Services, l7.Service{
				Name: s.Name, Pool: s.Pool, Balance: s.L7.Balance, Routes: s.L7.Routes, GoAway: s.L7.GoAway, Limits: s.L7.Limits,
				TrustedProxies: s.L7.TrustedProxies,
			})
		}
	}
	if err := proxy.Apply(all); err != nil {
		t.Error(err)
	}
}

// TestTheFileHasTheModelsDefaults keeps the cluster's services, which start from those defaults, like the file's.
func TestTheFileHasTheModelsDefaults(t *testing.T) {
	inTempDir(t)
	got := mustLoad(t, withL7("accessLog: false")).Services[0]
	want := model.NewService(got.Protocol)
	want.Name, want.Listen, want.Pool, want.L7 = got.Name, got.Listen, got.Pool, model.NewL7()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the file gives %+v with %+v, want %+v with %+v", got, got.L7, want, want.L7)
	}
}
