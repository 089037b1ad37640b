package config

import "errors"

// Load reads and checks the file at path. If the file can be read but is
// invalid, the error lists every problem, one a line.
func Load(path string) (*Config, error) { return nil, errors.ErrUnsupported }

// LoadDirs reads node.stateDir and node.pinDir alone, and overlooks mistakes
// elsewhere in the file, so that commands still find a running lbd after a bad
// edit. It fails, rather than guess, if those two cannot be told.
func LoadDirs(path string) (Dirs, error) { return Dirs{}, errors.ErrUnsupported }

// ReadToken returns the bearer token in a [Health.TokenFile]. Tokens are
// rotated in place, so call it for each probe.
func ReadToken(path string) (string, error) { return "", errors.ErrUnsupported }
