package config

import (
	"os"
	"strings"
	"syscall"
	"testing"
)

const (
	someKey  = "do-not-print-me!"
	someSync = "listen: 10.0.0.2:9181, peers: [10.0.0.3:9181], keyFile: sync.key"
)

// withNode returns a file that is fit for sync, with these keys under node.
func withNode(keys string) string {
	return strings.Replace(minimal, "pool: web", "pool: web, vip: external, l7: {}", 1) + "node: {" + keys + "}"
}

func TestWhiteSpaceIsNoPartOfTheKey(t *testing.T) {
	inTempDir(t)
	for _, content := range []string{someKey, someKey + "\n", "\ufeff" + someKey + "\r\n", "\n \t" + someKey + " \n\n"} {
		write(t, "sync.key", content)
		if got := mustLoad(t, withNode("sync: {"+someSync+"}")).Node.Sync.Key; string(got) != someKey {
			t.Errorf("%q gives the key %q", content, got)
		}
	}
}

func TestUnusableKeyFile(t *testing.T) {
	for want, create := range map[string]func() error{
		"there is no file":      func() error { return nil },
		"has 0 bytes":           func() error { return os.WriteFile("sync.key", []byte("\n"), 0o600) },
		"has 15 bytes":          func() error { return os.WriteFile("sync.key", []byte(someKey[:15]+"\n"), 0o600) },
		"is not a regular file": func() error { return os.Mkdir("sync.key", 0o700) },
		"not a regular file":    func() error { return syscall.Mkfifo("sync.key", 0o600) },
	} {
		inTempDir(t)
		if err := create(); err != nil {
			t.Fatal(err)
		}
		_, err := loadText(t, withNode("sync: {"+someSync+"}"))
		if wantProblem(t, err, "lbd.yaml:7:", want); err != nil && strings.Contains(err.Error(), someKey[:6]) {
			t.Errorf("the key is in %q", err)
		}
	}
}

func TestUnusableSync(t *testing.T) {
	inTempDir(t)
	write(t, "sync.key", someKey)
	edited := func(from, to string) string { return "sync: {" + strings.Replace(someSync, from, to, 1) + "}" }
	for keys, want := range map[string]string{
		"hook: userspace, " + edited("", ""):       "nothing to copy",
		"metrics: 0.0.0.0:9181, " + edited("", ""): "clashes with node.metrics",
		edited("10.0.0.2", "127.0.0.1"):            "the peer 10.0.0.3:9181 cannot reach",
		edited("10.0.0.3:9181", ""):                "add at least one other node",
		edited("10.0.0.3", "10.0.0.2"):             "names only this node",
		edited("10.0.0.3:9181", "10.0.0.3"):        "is not an IP address and a port",
		edited("peers: [10.0.0.3:9181], ", ""):     `missing key "peers"`,
		edited("keyFile", "keyfile"):               `did you mean "keyFile"`,

		edited("[10.0.0.3:9181]", series(maxPeers+1, "10.0.1.%d:9181")): "list at most 64",
	} {
		_, err := loadText(t, withNode(keys))
		wantProblem(t, err, "lbd.yaml:7:", want)
	}
}
