package certs_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lbd/lbd/internal/certs"
)

var now = time.Now().Truncate(time.Second)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type pair struct{ cert, key string }

// issue makes a self-signed certificate, which is valid for a day from the time given.
func issue(t testing.TB, name string, from time.Time) pair {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: from, NotAfter: from.Add(24 * time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return pair{string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))}
}

// rig watches a.crt with a.key, and ca.crt. They start with a certificate named "old".
type rig struct {
	*certs.Watcher
	t        *testing.T
	pair, ca certs.Source
	set      certs.Set
	applied  int
	// judge, unless nil, may refuse a set.
	judge func(certs.Set) error
	log   strings.Builder
}

func newRig(t *testing.T) *rig {
	dir, old := t.TempDir(), issue(t, "old", now)
	r := &rig{
		t: t, pair: certs.Source{Kind: certs.Client, File: filepath.Join(dir, "a.crt"), KeyFile: filepath.Join(dir, "a.key")},
		ca: certs.Source{Kind: certs.CA, File: filepath.Join(dir, "ca.crt")},
	}
	r.writePair(old)
	r.write(r.ca.File, old.cert)
	client, err := certs.ParsePair(r.pair, []byte(old.cert), []byte(old.key))
	must(t, err)
	ca, err := certs.ParseCA(r.ca.File, []byte(old.cert))
	must(t, err)
	r.set = certs.Set{r.pair: client, r.ca: ca}
	r.Watcher = certs.NewWatcher(r.set, slog.New(slog.NewTextHandler(&r.log, nil)))
	r.poll(2, now)
	return r
}

func (r *rig) write(path, text string) { must(r.t, os.WriteFile(path, []byte(text), 0o600)) }

func (r *rig) writePair(p pair) {
	r.write(r.pair.File, p.cert)
	r.write(r.pair.KeyFile, p.key)
}

func (r *rig) poll(times int, at time.Time) {
	for range times {
		r.Poll(at, func(set certs.Set) error {
			if r.judge != nil {
				if err := r.judge(set); err != nil {
					return err
				}
			}
			r.set, r.applied = set, r.applied+1
			return nil
		})
	}
}

// expect takes the name in the pair that is in use, and a part of each failure.
func (r *rig) expect(name string, failures ...string) {
	r.t.Helper()
	if got := r.set[r.pair].Pair.Leaf.Subject.CommonName; got != name {
		r.t.Errorf("the pair %q is in use, want %q", got, name)
	}
	if !slices.EqualFunc(r.Failures(), failures, func(f certs.Failure, part string) bool { return strings.Contains(f.Err.Error(), part) }) {
		r.t.Errorf("the failures are %v, want %q", r.Failures(), failures)
	}
}

func (r *rig) warnings() int { return strings.Count(r.log.String(), "level=WARN") }

func TestARenewalIsTakenOnceItIsComplete(t *testing.T) {
	r, leaf, issuer := newRig(t), issue(t, "new", now), issue(t, "issuer", now)
	r.write(r.pair.KeyFile, leaf.key)
	r.poll(1, now)
	r.write(r.pair.File, leaf.cert)
	r.poll(1, now)
	r.write(r.pair.File, leaf.cert+issuer.cert)
	r.poll(1, now)
	r.expect("old")
	r.poll(1, now)
	r.expect("new")

	r.write(r.pair.KeyFile, leaf.key) // the same again
	r.poll(3, now)
	if chain := r.set[r.pair].Pair.Certificate; len(chain) != 2 || r.applied != 1 || r.warnings() != 0 {
		t.Errorf("a chain of %d after %d renewals, with the log:\n%s", len(chain), r.applied, &r.log)
	}
}

func TestARenewalBehindASwappedLinkIsTaken(t *testing.T) {
	r := newRig(t)
	current := filepath.Join(t.TempDir(), "current")
	for _, path := range []string{r.pair.File, r.pair.KeyFile} {
		must(t, os.Remove(path))
		must(t, os.Symlink(filepath.Join(current, filepath.Base(path)), path))
	}
	for _, name := range []string{"one", "two"} {
		dir, p := t.TempDir(), issue(t, name, now)
		r.write(filepath.Join(dir, "a.crt"), p.cert)
		r.write(filepath.Join(dir, "a.key"), p.key)
		must(t, os.Symlink(dir, current+".new"))
		must(t, os.Rename(current+".new", current))
		r.poll(4, now)
		r.expect(name)
	}
}

func TestABadFileKeepsTheOldOneAndWarnsOnce(t *testing.T) {
	next := issue(t, "new", now)
	for name, tc := range map[string]struct {
		spoil func(*rig)
		want  string
	}{
		"missing key":    {func(r *rig) { must(r.t, os.Remove(r.pair.KeyFile)) }, "no such file"},
		"another key":    {func(r *rig) { r.write(r.pair.KeyFile, next.key) }, "does not match"},
		"empty":          {func(r *rig) { r.write(r.pair.File, "") }, "PEM"},
		"half a chain":   {func(r *rig) { r.writePair(pair{next.cert + next.cert[:100], next.key}) }, "PEM block that is cut short"},
		"half a bundle":  {func(r *rig) { r.write(r.ca.File, next.cert+next.cert[:100]) }, "PEM block that is cut short"},
		"half of a line": {func(r *rig) { r.write(r.ca.File, next.cert+next.cert[:7]) }, "PEM block that is cut short"},
		"empty bundle":   {func(r *rig) { r.write(r.ca.File, "") }, "no certificate"},
		"expired":        {func(r *rig) { r.writePair(issue(r.t, "past", now.AddDate(0, 0, -3))) }, "valid only from"},
		"a pipe": {func(r *rig) {
			must(r.t, os.Remove(r.ca.File))
			must(r.t, syscall.Mkfifo(r.ca.File, 0o600))
		}, "not a regular file"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			tc.spoil(r)
			r.poll(5, now)
			r.expect("old", tc.want)
			if r.applied != 0 || r.warnings() != 1 {
				t.Errorf("%d renewals, with the log:\n%s", r.applied, &r.log)
			}
			must(t, os.Remove(r.ca.File))
			r.write(r.ca.File, next.cert)
			r.writePair(next)
			r.poll(2, now)
			r.expect("new")
		})
	}
}

func TestABadFileHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	r.write(r.ca.File, "")
	r.writePair(issue(t, "new", now))
	r.poll(2, now)
	r.expect("new", "no certificate")
}

func TestACertificateFromTheFutureIsTakenOnceItIsValid(t *testing.T) {
	r := newRig(t)
	r.writePair(issue(t, "new", now.Add(time.Minute)))
	r.poll(3, now)
	r.expect("old", "valid only from")
	r.poll(2, now.Add(time.Minute))
	r.expect("new")
}

func TestAConflictHoldsUpOnlyItsOwnFilesUntilAnotherChanges(t *testing.T) {
	r := newRig(t)
	r.judge = func(set certs.Set) error {
		if !set[r.ca].Roots.Equal(r.set[r.ca].Roots) && set[r.pair].Pair.Leaf.Subject.CommonName != "fitting" {
			return &certs.ConflictError{Files: []string{r.ca.File}, Err: errors.New("they conflict")}
		}
		return nil
	}
	r.write(r.ca.File, issue(t, "ca", now).cert)
	r.writePair(issue(t, "new", now))
	r.poll(4, now)
	r.expect("new", "they conflict")
	r.writePair(issue(t, "fitting", now))
	r.poll(2, now)
	r.expect("fitting")

	r.judge = func(certs.Set) error { return errors.New("no room") }
	r.writePair(issue(t, "newer", now))
	r.poll(2, now)
	r.expect("fitting", "no room")
}

func TestExpiryIsLoggedOnceForEachFile(t *testing.T) {
	r := newRig(t)
	r.poll(3, now.Add(25*time.Hour))
	if got := strings.Count(r.log.String(), "has expired"); got != 2 {
		t.Errorf("the log is:\n%s", &r.log)
	}
}

func TestAChainExpiresWithItsFirstCertificateAndABundleWithItsLast(t *testing.T) {
	r, early, late := newRig(t), issue(t, "early", now.Add(-2*time.Hour)), issue(t, "late", now.Add(-time.Hour))
	r.writePair(pair{late.cert + early.cert, late.key})
	r.write(r.ca.File, early.cert+late.cert)
	r.poll(2, now)
	want := []time.Time{now.Add(22 * time.Hour), now.Add(23 * time.Hour)}
	if got := r.set.Validities(); !slices.EqualFunc(got, want, func(v certs.Validity, end time.Time) bool { return v.NotAfter.Equal(end) }) {
		t.Errorf("got %v, want the ends %v", got, want)
	}
}
