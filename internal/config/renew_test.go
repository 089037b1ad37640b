package config

import (
	"encoding/base64"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/certs"
)

// renewed returns cfg with what its files hold now, and the base names of those that it could not take.
func renewed(cfg *Config) (_ *Config, refused []string) {
	watcher := certs.NewWatcher(cfg.Certificates, slog.New(slog.DiscardHandler))
	for range 2 {
		watcher.Poll(time.Now(), func(set certs.Set) error {
			next, err := cfg.Renew(set)
			if err == nil {
				cfg = next
			}
			return err
		})
	}
	for _, f := range watcher.Failures() {
		refused = append(refused, filepath.Base(f.File))
	}
	return cfg, refused
}

func TestARenewalIsHeldToTheRulesOfAReload(t *testing.T) {
	for name, tc := range map[string]struct {
		// copies gives each of these names the pair of another.
		copies  map[string]string
		refused []string
	}{
		"the front proxy's":                 {map[string]string{"proxy": "next"}, nil},
		"both CA files":                     {map[string]string{"both": "next", "turned": "next"}, nil},
		"one CA file":                       {map[string]string{"turned": "next"}, []string{"turned.crt"}},
		"the first CA file":                 {map[string]string{"both": "next"}, []string{"both.crt"}},
		"a user's as the front proxy's":     {map[string]string{"proxy": "system:ca"}, []string{"proxy.crt"}},
		"a user's, with its CA":             {map[string]string{"proxy": "system:next", "both": "system:next", "turned": "system:next"}, []string{"both.crt", "proxy.crt", "turned.crt"}},
		"the front proxy's for a probe":     {map[string]string{"probe": "proxy"}, []string{"probe.crt"}},
		"a probe's as the front proxy's":    {map[string]string{"proxy": "probe"}, []string{"proxy.crt"}},
		"a new front proxy's for two pools": {map[string]string{"proxy": "next", "web": "next"}, []string{"proxy.crt", "web.crt"}},
	} {
		t.Run(name, func(t *testing.T) {
			inTempDir(t)
			for _, name := range []string{"lbd", "next", "proxy", "probe", "web", "system:ca", "system:next"} {
				writeKeyPair(t, name)
			}
			write(t, "both.crt", contentOf(t, "system:ca.crt"))
			write(t, "turned.crt", contentOf(t, "system:ca.crt"))
			cfg := mustLoad(t, frontProxy)

			own := writeKeyPair(t, "lbd")
			for to, from := range tc.copies {
				write(t, to+".crt", contentOf(t, from+".crt"))
				write(t, to+".key", contentOf(t, from+".key"))
			}
			next, refused := renewed(cfg)
			if !slices.Equal(refused, tc.refused) {
				t.Errorf("refused %q, want %q", refused, tc.refused)
			}
			if _, err := Load("lbd.yaml"); (err == nil) != (refused == nil) {
				t.Errorf("refused %q, and a reload gives %v", refused, err)
			}
			if !slices.Equal(next.Services[0].L7.TLS.Certificates[0].Certificate.Leaf.Raw, own.Certificate[0]) {
				t.Error("the serving certificate, which has no part in it, was not renewed")
			}
			want := "proxy"
			if refused == nil && tc.copies["proxy"] != "" {
				want = tc.copies["proxy"]
			}
			if got := next.Pool("api").TLS.Certificates[0].Leaf.Subject.CommonName; got != want {
				t.Errorf("the front proxy is %q, want %q", got, want)
			}
		})
	}
}

func TestARenewalReadsNothingElse(t *testing.T) {
	inTempDir(t)
	writeKeyPair(t, "ca")
	write(t, "token", "s3cret")
	write(t, "sync.key", someKey)
	cfg := mustLoad(t, strings.Replace(minimal, "pool: web", "pool: web, vip: external, forward: dsr", 1)+"    tls: {caFile: ca.crt}\n    health: {tokenFile: token}\n"+
		"node: {sync: {listen: 10.0.0.2:9181, peers: [10.0.0.3:9181], keyFile: sync.key}}")
	for _, path := range []string{"lbd.yaml", "token", "sync.key"} {
		write(t, path, "")
	}
	writeKeyPair(t, "ca")
	next, refused := renewed(cfg)
	if refused != nil || next.Pools[0].Health.TLS.RootCAs.Equal(cfg.Pools[0].Health.TLS.RootCAs) {
		t.Errorf("the CA was not renewed; refused %q", refused)
	}
	if got, want := describe(next), describe(cfg); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestTheKubeconfigIsFollowedWithTheFilesThatItNames(t *testing.T) {
	inKubeconfigDir(t)
	cfg := mustLoad(t, withKubeconfig)
	certPEM, caPEM := contentOf(t, "lbd.crt"), contentOf(t, "ca.crt")
	expect := func(when string, want ...string) {
		t.Helper()
		var refused []string
		cfg, refused = renewed(cfg)
		api, err := cfg.APISettings()
		if err != nil || string(api.CertData) != certPEM || string(api.CAData) != caPEM || !slices.Equal(refused, want) {
			t.Errorf("%s: the wrong certificates, or refused %q, or %v", when, refused, err)
		}
	}
	writeKeyPair(t, "lbd")
	writeKeyPair(t, "ca")
	certPEM, caPEM = contentOf(t, "lbd.crt"), contentOf(t, "ca.crt")
	expect("with renewed files")
	write(t, "ca.crt", "")
	expect("with an empty CA file", "lbd.conf")
	write(t, "ca.crt", caPEM)
	writeKeyPair(t, "lbd")
	write(t, "lbd.crt", certPEM)
	expect("with another key", "lbd.conf")

	// kubeadm embeds the pair.
	writeKeyPair(t, "lbd")
	encoded := func(path string) string { return base64.StdEncoding.EncodeToString([]byte(contentOf(t, path))) }
	writeKubeconfig(t, kubeconfigUser, "client-certificate-data: "+encoded("lbd.crt")+", client-key-data: "+encoded("lbd.key"))
	certPEM = contentOf(t, "lbd.crt")
	if err := os.Remove("lbd.key"); err != nil {
		t.Fatal(err)
	}
	expect("with an embedded pair")
	if got := cfg.Certificates.Validities(); len(got) != 2 || got[1].Kind != certs.Client || !strings.HasSuffix(got[1].File, "lbd.conf") {
		t.Errorf("the validities are %v", got)
	}
	write(t, "lbd.conf", kubeconfig[:len(kubeconfig)-20])
	expect("cut short", "lbd.conf")
	writeKubeconfig(t, kubeconfigUser, "")
	expect("with no credentials", "lbd.conf")
}
