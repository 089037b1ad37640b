package config

import (
	"regexp"
	"slices"
)

var defaultDirs = Dirs{StateDir: "/var/lib/lbd", PinDir: "/run/lbd-bpf"}

func readDirs(node *mapping) Dirs {
	return Dirs{
		StateDir: node.get("stateDir").filePath(defaultDirs.StateDir),
		PinDir:   node.get("pinDir").filePath(defaultDirs.PinDir),
	}
}

// LoadDirs reads node.stateDir and node.pinDir alone, and overlooks mistakes
// elsewhere in the file, so that commands still find a running lbd after a bad
// edit. Where those two cannot be told it fails as [Load] does: the defaults
// might belong to another lbd.
func LoadDirs(path string) (Dirs, error) {
	r, text, err := open(path)
	if err != nil {
		return Dirs{}, err
	}
	if dirs, ok := r.dirs(text); ok {
		return dirs, nil
	}
	cfg, err := r.load(text)
	if err != nil {
		return Dirs{}, err
	}
	return cfg.Node.Dirs, nil
}

var (
	// nodeBlock matches the top-level node key and the lines indented under it.
	nodeBlock = regexp.MustCompile(`(?m)^node:.*(\n([ \t#].*|\r?$))*`)
	// dirKey matches the two keys, however capitalised or joined, outside comments.
	dirKey = regexp.MustCompile(`(?i)#.*|((?:state|pin)[-_ ]?dir)`)
)

// dirs returns the directories if text leaves no doubt about them. It keeps
// its findings out of r.
func (r *reader) dirs(text []byte) (dirs Dirs, ok bool) {
	mentions := countDirKeys(text)
	quiet := &reader{dir: r.dir}
	root, ok := quiet.document(text)
	if !ok {
		// The fault may lie outside the node block.
		block := nodeBlock.Find(text)
		if block == nil {
			return defaultDirs, mentions == 0 && len(text) > 0
		}
		if root, ok = quiet.document(block); !ok {
			return Dirs{}, false
		}
	}
	top := root.mapping()
	node := top.get("node").mapping()

	before := quiet.found()
	dirs = readDirs(node)
	if top.malformed || node.malformed || quiet.found() > before {
		return Dirs{}, false
	}
	// A key that is misspelt, misplaced or repeated is a doubt.
	for name := range node.entries {
		if slices.Contains(node.known, name) {
			mentions--
		} else if _, slip := closest(name, node.known); slip {
			return Dirs{}, false
		}
	}
	return dirs, mentions == 0
}

func countDirKeys(text []byte) (n int) {
	for _, match := range dirKey.FindAllSubmatch(text, -1) {
		if match[1] != nil {
			n++
		}
	}
	return n
}
