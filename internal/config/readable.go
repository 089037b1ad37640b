package config

import (
	"regexp"
	"slices"
)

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
	return cfg, denied, nil
}
