package ingress

import (
	"maps"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/lbd/lbd/internal/model"
)

func TestDifferencesApplyOnlyWhereTheyMatter(t *testing.T) {
	const root = "a.test/ Prefix web"
	limits := map[string]string{"proxy-body-size": "0", "proxy-read-timeout": "60", "proxy-send-timeout": "60"}
	for _, test := range []struct {
		parts    []string
		tls      bool
		settings map[string]string
		// want has some words of each cause, in order.
		want []string
	}{
		{parts: []string{root}},
		{parts: []string{root}, settings: map[string]string{"proxy-body-size": "", "proxy-send-timeout": ""}, want: []string{"1 MiB", "60 s"}},
		{parts: []string{root, "proxy-body-size=8m"}, settings: map[string]string{"proxy-body-size": ""}},
		{parts: []string{root}, tls: true, want: []string{"Strict-Transport-Security", "keeps a slash"}},
		{parts: []string{root, "ssl-redirect=false"}, tls: true, settings: map[string]string{"hsts": "false"}},
		{parts: []string{root, "ssl-passthrough=true"}, want: []string{"needs the flag"}},
		{parts: []string{root, "ssl-passthrough=true"}, settings: map[string]string{"enable-ssl-passthrough": "true"}},
		{parts: []string{root, "ssl-protocols=TLSv1.3"}, want: []string{"ssl-protocols"}},
		{parts: []string{root}, settings: map[string]string{"ssl-protocols": "TLSv1.3"}},
		{parts: []string{root, "auth-tls-secret=shop/ca"}, want: []string{"cleartext requests get 403"}},
		{parts: []string{root, "upstream-hash-by=$uri", "service-upstream=true", "proxy-http-version=1.0"}, want: []string{"moves", "service-upstream", "HTTP/1.1"}},
		{parts: []string{root, "affinity=cookie", "configuration-snippet=deny all;"}},
		{parts: []string{root, "rewrite-target=/"}},
		{parts: []string{"a.test/app Prefix web", "rewrite-target=/app"}, want: []string{"rewrites nothing"}},
		{parts: []string{"a.test/app Prefix web", "/ Prefix web"}, want: []string{"goes on to"}},
		{parts: []string{"a.test/app Prefix web", "*.test/ Prefix web"}, want: []string{"goes on to"}},
		{parts: []string{root, "a.test/docs/ ImplementationSpecific web"}, want: []string{"without the last slash"}},
		{parts: []string{"a.test/docs/ Exact web"}, want: []string{"without the last slash"}},
		{parts: []string{"a.test/docs/ ImplementationSpecific web"}},
		{parts: []string{root, "/ Prefix web", "*.test/ Prefix web"}},
	} {
		c, settings := new(cluster).services("web"), maps.Clone(limits)
		maps.Copy(settings, test.settings)
		if ing := c.ingress("web", test.parts...); test.tls {
			ing.Spec.TLS = []networkingv1.IngressTLS{{Hosts: []string{"a.test"}}}
		}
		var translator Translator
		translator.Translate(c.Set, Classes{"lbd": {Clients: DualStack, Settings: settings}})
		got := translator.Differences()
		right := len(got) == len(test.want)
		for i := 0; right && i < len(got); i++ {
			right = strings.Contains(got[i].Cause, test.want[i])
		}
		if !right {
			t.Errorf("%q with %v differs in %v, want %q", test.parts, test.settings, got, test.want)
		}
	}
}

func TestAProblemSaysWhatItIsAbout(t *testing.T) {
	type class struct {
		About          model.Kind
		ChangesNothing bool
	}
	for annotations, want := range map[string]class{
		"auth-type=basic|auth-secret=missing":                    {About: model.KindSecret},
		"auth-tls-secret=shop/missing":                           {About: model.KindSecret},
		"backend-protocol=HTTPS|proxy-ssl-secret=shop/missing":   {About: model.KindSecret},
		"custom-headers=missing":                                 {About: model.KindConfigMap},
		"auth-url=http://a.test/|auth-proxy-set-headers=missing": {About: model.KindConfigMap},
		"auth-type=the Secret of success":                        {},
		"custom-http-errors=404":                                 {},
		"proxy-buffer-size=8k":                                   {ChangesNothing: true},
	} {
		var got []class
		for _, p := range guarded(Class{Clients: IPv4}, annotations).Problems {
			got = append(got, class{p.About, p.ChangesNothing()})
		}
		equal(t, annotations, got, []class{want})
	}
}
