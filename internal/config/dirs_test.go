package config

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestLoadDirsOverlooksOtherMistakes(t *testing.T) {
	const node = "node:\n  stateDir: state\n\n# the pinDir\n  pinDir: /pins\n"
	given := Dirs{StateDir: filepath.Join(inTempDir(t), "state"), PinDir: "/pins"}
	defaults := Dirs{StateDir: "/var/lib/lbd", PinDir: "/run/lbd-bpf"}

	for name, tc := range map[string]struct {
		text string
		want Dirs
	}{
		"valid":                   {minimal + node, given},
		"nothing else":            {node, given},
		"bad keys in node":        {node + "  hook: nope\n  colour: blue\n", given},
		"merged":                  {"x: &x {pinDir: /pins}\nnode: {<<: *x, stateDir: state}", given},
		"JSON":                    {`{"node": {"stateDir": "state", "pinDir": "/pins"}, "pools": 3}`, given},
		"CRLF":                    {strings.ReplaceAll(node, "\n", "\r\n"), given},
		"no node":                 {"version: 7", defaults},
		"valid, with a lookalike": {strings.ReplaceAll(minimal, "web", "pindir"), defaults},
	} {
		t.Run(name, func(t *testing.T) {
			write(t, "lbd.yaml", tc.text)
			if got, err := LoadDirs("lbd.yaml"); err != nil || got != tc.want {
				t.Errorf("LoadDirs = %+v, %v; want %+v", got, err, tc.want)
			}
		})
	}
}

func TestLoadDirsNeverGuesses(t *testing.T) {
	inTempDir(t)
	for name, text := range map[string]string{
		"empty":                "",
		"misspelt key":         minimal + "node: {pinDri: /pins}",
		"misspelt node":        minimal + "nodes: {pinDir: /pins}",
		"misplaced":            minimal + "node:\npinDir: /pins",
		"repeated":             minimal + "node: {pinDir: /a, pinDir: /b}",
		"no value":             minimal + "node: {stateDir: }",
		"node is a list":       minimal + "node: [a]",
		"bad syntax":           minimal + "node:\n  hook: [\n  pinDir: /pins",
		"bad syntax elsewhere": "node: {pinDir: /pins}\nservices: [\n",
		"bad JSON syntax":      `{"node": {"pinDir": "/pins"}`,
	} {
		t.Run(name, func(t *testing.T) {
			_, want := loadText(t, text)
			if got, err := LoadDirs("lbd.yaml"); err == nil || err.Error() != want.Error() {
				t.Errorf("LoadDirs = %+v, %v; want the error %v", got, err, want)
			}
		})
	}
}
