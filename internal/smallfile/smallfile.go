// Package smallfile reads the config file and the files that it names. It bounds their size, so that a wrong
// path such as /dev/zero cannot exhaust memory.
package smallfile

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// MaxBytes is the size of the largest file that [Read] takes.
const MaxBytes = 16 << 20

// Read is [os.ReadFile] for at most [MaxBytes].
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()

	data, err := io.ReadAll(io.LimitReader(f, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, MaxBytes>>20)
	}
	return data, nil
}

// ReadToken returns the bearer token in a file. Tokens are
// rotated in place, so call it for each probe. No error quotes the token.
func ReadToken(path string) (string, error) {
	data, err := Read(path)
	if err != nil {
		return "", err
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	switch {
	case token == "":
		return "", fmt.Errorf("%s is empty", path)
	case strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return "", fmt.Errorf("%s is not one word of printable ASCII", path)
	}
	return token, nil
}
