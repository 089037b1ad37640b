package config

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lbd/lbd/internal/certs"
	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/smallfile"
	"github.com/lbd/lbd/pkg/l7"
)

const (
	// maxFileBytes bounds the size of the config file, both as written and with its YAML aliases expanded.
	maxFileBytes = smallfile.MaxBytes
	// maxEntries bounds the file's keys and list items in the same two ways. The YAML parser takes about 200 bytes for each
	// key or value, however short, so the file's size alone would let it take gigabytes.
	maxEntries = 2_000_000
	// maxItems bounds each list, since reading a pool or a route takes a few kilobytes.
	maxItems = 200_000
	// maxPatternSize bounds the sum of the sizes of all regular expressions. A few bytes can compile to a large program.
	maxPatternSize = 10_000_000
)

// Load reads and checks the file at path. If the file can be read but is
// invalid, the error lists every problem, one a line.
func Load(path string) (*Config, error) {
	r, text, err := open(path)
	if err != nil {
		return nil, err
	}
	return r.load(text)
}

// ForIngressClass returns a config that serves one Ingress class with every default.
func ForIngressClass(class string) (*Config, error) {
	const file = `{version: 1, kubernetes: {}, services: [{name: http, listen: ["*:80"], l7: {ingress: {class: %q}}}]}`
	return (&reader{}).load(fmt.Appendf(nil, file, class))
}

// reader holds the state that is shared while one config file is read, such as the problems found so far.
type reader struct {
	// file is the path as the user gave it, for messages.
	file string
	// dir is the absolute folder that relative paths start at.
	dir      string
	problems []problem
	// omitted counts the problems beyond maxProblems.
	omitted int
	// patternSize is the size of the regular expressions so far.
	patternSize int
	// certificates holds what has been loaded so far. A certificate, CA or kubeconfig that several keys name is read
	// once.
	certificates certs.Set
	// public holds the key paths of the values that were read by [value.publicScalar]. They cannot be secrets, so a
	// reload may show them.
	public map[string]bool
	// users holds the htpasswd files that have been read.
	users usersFiles
	// pools holds the pools that filters may name.
	pools poolSet
	// renewal is nil except in [Config.Renew].
	renewal *renewal
}

// open returns a reader for the file at path, and the file's text in UTF-8.
func open(path string) (*reader, []byte, error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, nil, fmt.Errorf("find the folder of %s: %w", path, err)
	}
	data, err := smallfile.Read(path)
	if errors.Is(err, fs.ErrPermission) {
		return nil, nil, fmt.Errorf("read the config: %w; use sudo, or let this user read the file", err)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("read the config: %w; name the right file with -c", err)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, nil, fmt.Errorf("decode %s: %w; save it as UTF-8", path, err)
	}
	return &reader{file: path, dir: dir}, text, nil
}

func (r *reader) load(text []byte) (*Config, error) {
	root, err := r.document(text)
	if err != nil {
		return nil, err
	}
	cfg := readConfig(root)
	if err := r.err(); err != nil {
		return nil, err
	}
	cfg.origin = origin{file: r.file, dir: r.dir, text: text, public: r.public, users: r.users}
	return cfg, nil
}

// readConfig reads the sections of the file, in an order that puts each section after the sections that it refers to.
func readConfig(root value) *Config {
	m := root.mapping()
	defer m.close()

	readVersion(m.require("version", "1"))
	var node Node
	if v := m.get("node"); root.r.renewal == nil {
		node = readNode(v)
	} else {
		node = root.r.renewal.node
	}
	poolList := m.get("pools")
	pools := readPools(poolList)
	serviceList, kubernetes := m.get("services"), m.get("kubernetes").section()
	services, apiUsers := readServices(serviceList, node, pools)
	servicesRequired := !asksForClusterServices(kubernetes)
	poolsRequired := needPools(services) || servicesRequired && len(services) == 0
	if poolsRequired {
		m.need("pools", `add it, as in "pools: [{name: web, backends: [{address: 10.0.0.11:80}]}]"`)
		poolList.needItems("pool")
	}
	if servicesRequired {
		m.need("services", `add it, as in "services: [{name: web, listen: 10.0.0.100:80, pool: web}]"`)
		serviceList.needItems("service")
	}

	cfg := &Config{Node: node, Services: services}
	cfg.Kubernetes = readKubernetes(kubernetes, pools, poolsRequired, services)
	cfg.Kubernetes.checkSync(kubernetes, node.Sync)
	if !m.mentions("kubernetes") {
		refuseAPIUsers(pools, apiUsers)
	}
	for _, pool := range pools.list {
		cfg.Pools = append(cfg.Pools, pool.finish())
	}
	cfg.Certificates = root.r.certificates
	return cfg
}

// needPools reports whether the services need pools from the file. They do not if Ingresses supply every pool, or filters answer every request.
func needPools(services []model.Service) bool {
	return slices.ContainsFunc(services, func(s model.Service) bool {
		return s.L7 == nil || len(s.Pools())+len(s.SNI) > 0 || s.L7.Ingress == nil && !slices.ContainsFunc(s.L7.Routes, l7.Route.Answers)
	})
}

func readVersion(v value) {
	if s, ok := v.scalar(); ok && s != "1" && s != "1.0" {
		v.errorf(`%s is not a version that this lbd reads; write "version: 1"`, quote(s))
	}
}

var deniedFile = regexp.MustCompile(`open (/.*?): permission denied`)

// LoadReadable is like [Load], but tolerates certificates, keys and tokens that this user may not read. It
// returns their paths in denied. If there are any, the config lacks their contents and must not be used to
// serve.
func LoadReadable(path string) (cfg *Config, denied []string, err error) {
	r, text, err := open(path)
	if err != nil {
		return nil, nil, err
	}
	root, err := r.document(text)
	if err != nil {
		return nil, nil, err
	}
	cfg = readConfig(root)
	r.problems = slices.DeleteFunc(r.problems, func(p problem) bool {
		match := deniedFile.FindStringSubmatch(p.message)
		if match != nil && !slices.Contains(denied, match[1]) {
			denied = append(denied, match[1])
		}
		return match != nil
	})
	if err := r.err(); err != nil {
		return nil, nil, err
	}
	cfg.origin = origin{file: r.file, dir: r.dir, text: text, public: r.public, users: r.users}
	return cfg, denied, nil
}
