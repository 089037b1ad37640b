package ingress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lbd/lbd/internal/model"
	"github.com/lbd/lbd/internal/tlsoptions"
)

const defaultCertificateSetting = "default-ssl-certificate"

var handshakeFeature = feature{
	annotations: []string{"ssl-protocols", "ssl-ciphers", "ssl-prefer-server-ciphers"},
	settings:    []string{"ssl-protocols", "ssl-ciphers", defaultCertificateSetting},
	read:        readHandshake,
}

func readHandshake(in *parsedIngress, a annotations) routeChange {
	class := in.settings()
	in.handshake = tlsoptions.Options{Versions: in.tlsVersions(a, "ssl-protocols"), CipherSuites: in.cipherSuites(a, "ssl-ciphers")}
	if in.handshake.Versions.Min != 0 && a["ssl-protocols"] != class["ssl-protocols"] {
		in.hostWide = append(in.hostWide, hostProtocols)
	}
	if in.handshake.CipherSuites != nil && a["ssl-ciphers"] != class["ssl-ciphers"] {
		in.hostWide = append(in.hostWide, hostCiphers)
	}
	if a.is("ssl-prefer-server-ciphers", false) {
		in.warn(model.IgnoredAnnotation, "lbd ignores "+annotationPrefix+"ssl-prefer-server-ciphers, and always picks the cipher itself", "remove it")
	}
	if reference := class[defaultCertificateSetting]; reference != "" {
		if _, f := parseObjectName(reference, "", true); f != nil {
			in.ignoreValue(class, defaultCertificateSetting, "names no Secret", "it is not used", "write NAMESPACE/NAME")
		}
	}
	return nil
}

// tlsVersions returns zero if the annotation is absent or invalid.
func (in *parsedIngress) tlsVersions(a annotations, name string) tlsoptions.Versions {
	versions, err := tlsoptions.ParseVersions(a[name])
	if err != nil && a[name] != "" {
		in.ignoreValue(a, name, err.Error(), "the default is used", `write some as in "TLSv1.2 TLSv1.3"`)
	}
	return versions
}

// cipherSuites returns nil if the annotation is absent or invalid.
func (in *parsedIngress) cipherSuites(a annotations, name string) []uint16 {
	suites, err := tlsoptions.ParseCiphers(a[name])
	if err != nil && a[name] != "" {
		in.ignoreValue(a, name, err.Error(), "the default is used", "name some, as in ECDHE+AESGCM")
	}
	return suites
}

// handshakeSettings returns the TLS versions, the ciphers and the default certificate for clients, from the class's
// settings and the Ingresses' annotations.
func (t *tableBuilder) handshakeSettings(class annotations) (h model.Handshakes) {
	h.Options.Versions, _ = tlsoptions.ParseVersions(class["ssl-protocols"]) // An absent setting gives zero.
	h.Options.CipherSuites, _ = tlsoptions.ParseCiphers(class["ssl-ciphers"])
	h.DefaultCertificate = t.defaultCertificate(class[defaultCertificateSetting])

	protocols, ciphers := t.hostSettings[hostProtocols], t.hostSettings[hostCiphers]
	if len(protocols)+len(ciphers) == 0 {
		return h
	}
	h.ByHost = map[string]model.HostHandshake{}
	for host := range t.tls.byHost {
		var own model.HostHandshake
		if in := protocols[host]; in != nil {
			own.MinVersion = in.handshake.Versions.Min
		}
		if in := ciphers[host]; in != nil {
			own.CipherSuites = in.handshake.CipherSuites
		}
		// If only the host's wildcard has settings, a host with rules of its own gets an empty entry. Without an entry
		// it would inherit the wildcard's settings.
		wildcard := wildcardFor(host)
		_, hasRules := slices.BinarySearch(t.tls.byHost[host].owner.hosts, host)
		if cmp.Or(protocols[host], ciphers[host]) != nil || cmp.Or(protocols[wildcard], ciphers[wildcard]) != nil && hasRules {
			h.ByHost[host] = own
		}
	}
	for alias, host := range t.aliases {
		if own, set := h.ByHost[host]; set {
			h.ByHost[alias] = own
		}
	}
	return h
}

func (t *tableBuilder) defaultCertificate(reference string) model.Certificate {
	namespace, name, set := strings.Cut(reference, "/")
	if !set {
		return model.Certificate{}
	}
	origin := model.Origin{Kind: model.KindSecret, Namespace: namespace, Name: name}
	t.referenced[origin] = true
	pair := t.tls.secrets.get(key{namespace, name})
	if pair.fault != nil {
		t.problems.AddAbout(model.KindSecret, origin, model.InvalidCertificate,
			fmt.Sprintf("the Secret %s, which is the %s, %s", pair.key, defaultCertificateSetting, pair.fault.cause), pair.fault.fix)
		return model.Certificate{}
	}
	return model.Certificate{Certificate: pair.certificate, Origin: origin}
}
