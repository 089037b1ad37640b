package config

import (
	"regexp"
	"slices"
)

var deniedFile = regexp.MustCompile(`open (/.*?): permission denied`)

// LoadReadable is [Load] for a user who may not read all the certificates, keys
// and tokens that the file names. It returns the paths of those. If there are any,
// the config lacks their contents, and is fit only to be looked at.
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
