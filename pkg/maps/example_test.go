package maps_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/lbd/lbd/pkg/maps"
)

// This learns before a start that a directory holds a later layout's maps.
func Example() {
	dir, err := os.MkdirTemp("", "")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	fmt.Println("pinned:", maps.Pinned(dir), "refused:", maps.Check(dir, 1024) != nil)

	if err := os.Mkdir(filepath.Join(dir, fmt.Sprint("lbd-v", maps.Layout()+1)), 0o700); err != nil {
		log.Panic(err)
	}
	fmt.Println("pinned:", maps.Pinned(dir), "refused:", maps.Check(dir, 1024) != nil)
	// Output:
	// pinned: false refused: false
	// pinned: true refused: true
}
