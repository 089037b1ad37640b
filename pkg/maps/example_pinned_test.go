package maps_test

import (
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/lbd/lbd/pkg/maps"
)

// This learns before a start that a directory holds another layout's maps.
func ExampleCheckPinned() {
	dir, err := os.MkdirTemp("", "")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)
	options := maps.Options{PinDir: dir, MaxFlows: 1024}
	fmt.Println("refused while empty:", maps.CheckPinned(options) != nil)

	if err := os.Mkdir(filepath.Join(dir, "lbd-v999"), 0o700); err != nil {
		log.Panic(err)
	}
	fmt.Println("refused with layout 999:", maps.CheckPinned(options) != nil)
	// Output:
	// refused while empty: false
	// refused with layout 999: true
}
