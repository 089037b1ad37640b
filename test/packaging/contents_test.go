package packaging

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"debug/elf"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/lbd/lbd/test/internal/rig"
)

// files reads the tar archive that a command prints, by the names below prefix.
// It fails the test for a wrong owner or mode.
func files(t *testing.T, prefix string, cmd *exec.Cmd) map[string]string {
	t.Helper()
	archive, err := cmd.Output()
	rig.Check(t, err)
	found := map[string]string{}
	for reader := tar.NewReader(bytes.NewReader(archive)); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return found
		}
		rig.Check(t, err)
		want := os.FileMode(0o644)
		switch {
		case header.Typeflag == tar.TypeDir:
			want = os.ModeDir | 0o755
		case strings.HasSuffix(header.Name, "/bin/lbd"):
			want = 0o755
		}
		if mode := header.FileInfo().Mode(); mode != want || header.Uid != 0 || header.Gid != 0 {
			t.Errorf("%s is %v %d:%d, want %v 0:0", header.Name, mode, header.Uid, header.Gid, want)
		}
		name, ok := strings.CutPrefix(header.Name, prefix)
		if !ok {
			t.Errorf("%s is outside %s", header.Name, prefix)
		}
		if header.Typeflag != tar.TypeDir {
			content, err := io.ReadAll(reader)
			rig.Check(t, err)
			found[name] = string(content)
		}
	}
}

func debFiles(t *testing.T) map[string]string {
	t.Helper()
	return files(t, "./", exec.Command("dpkg-deb", "--fsys-tarfile", built(t, ".deb")))
}

func TestTheDebHoldsAllThatAnOperatorNeeds(t *testing.T) {
	t.Parallel()
	deb := debFiles(t)
	want := []string{
		"etc/lbd/lbd.yaml",
		"etc/needrestart/conf.d/lbd.conf",
		"usr/bin/lbd",
		"usr/lib/systemd/system/lbd.service",
		`usr/lib/systemd/system/run-lbd\x2dbpf.mount`,
		"usr/share/bash-completion/completions/lbd",
		"usr/share/fish/vendor_completions.d/lbd.fish",
		"usr/share/man/man8/lbd.8.gz",
		"usr/share/zsh/vendor-completions/_lbd",
	}
	const doc = "usr/share/doc/lbd/"
	got := slices.DeleteFunc(slices.Sorted(maps.Keys(deb)), func(name string) bool { return strings.HasPrefix(name, doc) })
	if !slices.Equal(got, want) {
		t.Errorf("outside %s it holds %q, want %q", doc, got, want)
	}

	documents := []string{"copyright", "examples/needrestart.conf", "licenses/lbd/LICENSE", "licenses/lbd/LICENSE.MIT", "licenses/lbd/LICENSE.GPL-2.0", "licenses/go/LICENSE"}
	for _, pattern := range []string{"docs/*.md", "docs/guides/*.md", "docs/reference/*.md", "deploy/static-pod/*", "deploy/ingress/*/*", "deploy/gateway/*", "examples/*.yaml", "examples/rbac/*", "examples/backend/*", "examples/keepalived/*", "examples/bird/*", "examples/frr/*", "monitoring/*.*"} {
		names, err := filepath.Glob(filepath.Join(repository, pattern))
		if len(names) == 0 {
			t.Errorf("nothing matches %s: %v", pattern, err)
		}
		for _, name := range names {
			if info, err := os.Stat(name); err != nil || !info.IsDir() {
				documents = append(documents, strings.TrimPrefix(name, repository+"/"))
			}
		}
	}
	for _, name := range documents {
		if deb[doc+name] == "" {
			t.Errorf("%s is missing", doc+name)
		}
	}

	info, err := buildinfo.Read(strings.NewReader(deb["usr/bin/lbd"]))
	rig.Check(t, err)
	for _, module := range info.Deps {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(deb)), func(name string) bool { return filepath.Dir(name) == doc+"licenses/"+module.Path }) {
			t.Errorf("the binary holds %s, but the package lacks its licence", module.Path)
		}
	}

	wantIn(t, run(t, "dpkg-deb", "--field", built(t, ".deb")), "Package: lbd\n", "Version: "+version+"\n", "Architecture: "+runtime.GOARCH+"\n")
	if got := run(t, "dpkg-deb", "--info", built(t, ".deb"), "conffiles"); got != "/etc/lbd/lbd.yaml\n/etc/needrestart/conf.d/lbd.conf" {
		t.Errorf("the conffiles are %q", got)
	}
}

func TestTheTarballHoldsTheSameForUsrLocal(t *testing.T) {
	t.Parallel()
	tarball := files(t, baseName+"/", exec.Command("gzip", "-dc", built(t, ".tar.gz")))
	deb := debFiles(t)
	// Both are also among the examples.
	delete(deb, "etc/lbd/lbd.yaml")
	delete(deb, "etc/needrestart/conf.d/lbd.conf")
	if len(tarball) != len(deb) {
		t.Errorf("the tarball has %d files, and the .deb %d", len(tarball), len(deb))
	}
	for name, want := range deb {
		name = strings.Replace(strings.TrimPrefix(name, "usr/"), "zsh/vendor-completions", "zsh/site-functions", 1)
		if strings.HasSuffix(name, "/lbd.service") || strings.HasSuffix(name, "/lbd.yaml") {
			want = strings.ReplaceAll(want, "/usr/", "/usr/local/")
		}
		if tarball[name] != want {
			t.Errorf("%s is missing or differs", name)
		}
	}
}

func TestTheBinaryIsStaticAndStripped(t *testing.T) {
	t.Parallel()
	lbd := filepath.Join(unpacked(t), "usr/bin/lbd")
	file, err := elf.Open(lbd)
	rig.Check(t, err)
	defer file.Close()
	if want := map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}[runtime.GOARCH]; file.Machine != want {
		t.Errorf("it is for %v, want %v", file.Machine, want)
	}
	for _, section := range []string{".interp", ".dynamic", ".symtab", ".debug_info"} {
		if file.Section(section) != nil {
			t.Errorf("it has a %s section", section)
		}
	}
	wantIn(t, run(t, lbd, "version"), "lbd "+version+"\n")
}

func TestBadArgumentsAreRefusedAndWriteNothing(t *testing.T) {
	t.Parallel()
	need(t, "make")
	for argument, want := range map[string]string{
		"VERSION=latest":  "which dpkg would refuse",
		"VERSION=1.0 rc1": "which dpkg would refuse",
		"FORMATS=apk":     "packaged as deb, rpm",
		"ARCHES=x86_64":   "packaged for amd64 and arm64",
	} {
		out := filepath.Join(t.TempDir(), "dist")
		output, err := try(makePackage(argument, "DIST="+out))
		if _, missing := os.Stat(out); err == nil || missing == nil {
			t.Errorf("%s was accepted", argument)
		}
		wantIn(t, output, want)
	}
}

func TestTheScriptsPassShellcheck(t *testing.T) {
	t.Parallel()
	need(t, "shellcheck")
	cmd := exec.Command("shellcheck", "vagrant/kind/lab", "tools/apt-install", "tools/as-root")
	for _, name := range []string{"build", "oci-archive", "version", "postinst", "prerm", "postrm"} {
		cmd.Args = append(cmd.Args, "systemd/package/"+name)
	}
	cmd.Dir = repository
	must(t, cmd)
}
