package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheManPageHasEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	need(t, "man")
	root := unpacked(t)
	cmd := exec.Command("man", "--warnings=w", "--no-hyphenation", "--no-justification", "--local-file", filepath.Join(root, "usr/share/man/man8/lbd.8.gz"))
	var warnings strings.Builder
	cmd.Env, cmd.Stderr = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C.UTF-8", "MANWIDTH=80"}, &warnings
	page, err := cmd.Output()
	if err != nil || warnings.Len() > 0 {
		t.Fatalf("man: %v\n%s", err, &warnings)
	}
	wantIn(t, string(page), "lbd "+version, "-c, --config FILE", "lbd drain apiservers/cp-1 --cluster --for 10m", "/run/lbd-bpf")

	lbd := filepath.Join(root, "usr/bin/lbd")
	commands := regexp.MustCompile(`(?m)^  ([a-z]+)  `).FindAllStringSubmatch(run(t, lbd, "--help"), -1)
	if len(commands) < 10 {
		t.Fatalf("found only the commands %q", commands)
	}
	for _, command := range commands {
		if command[1] == "help" {
			continue
		}
		section := regexp.MustCompile(`(?m)^   lbd ` + command[1] + `\b.*\n(?:(?:    .*)?\n)+`).Find(page)
		if section == nil {
			t.Errorf("the page has no section for %s", command[1])
		}
		for _, flag := range regexp.MustCompile(`(?m)^      (--[a-z-]+)`).FindAllStringSubmatch(run(t, lbd, command[1], "--help"), -1) {
			wantIn(t, string(section), flag[1])
		}
	}
}

// zsh completes only at a terminal, so its script types into one. The second
// line makes it end whether or not anything was completed.
const zshScript = `
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell 'fpath=($ROOT/usr/share/zsh/vendor-completions $fpath); autoload compinit; compinit -u -D; print -r lo""aded'
zpty -r shell line '*loaded*'
zpty -w shell "$LINE"$'\t\C-aprint -r completed: '
zpty -w shell exit
zpty -r shell`

func TestEachShellCompletesCommandsAndFlags(t *testing.T) {
	t.Parallel()
	root := unpacked(t)
	for shell, script := range map[string]string{
		"bash": `. /usr/share/bash-completion/bash_completion; . "$ROOT/usr/share/bash-completion/completions/lbd"
			COMP_LINE=$LINE COMP_POINT=${#LINE} COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
			$(complete -p lbd | sed 's/.* -F \([^ ]*\).*/\1/') lbd; echo "${COMPREPLY[@]}"`,
		"fish": `set -p fish_complete_path $ROOT/usr/share/fish/vendor_completions.d; complete --do-complete $LINE`,
		"zsh":  zshScript,
	} {
		t.Run(shell, func(t *testing.T) {
			need(t, shell)
			for line, want := range map[string]string{"lbd reb": "rebalance", "lbd drain --cl": "--cluster"} {
				cmd := exec.Command(shell, "-c", script)
				cmd.Env = []string{"PATH=" + root + "/usr/bin:" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "TERM=dumb", "ROOT=" + root, "LINE=" + line}
				wantIn(t, must(t, cmd), want)
			}
		})
	}
}
