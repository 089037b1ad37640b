package resource_test

import (
	"testing"

	"github.com/lbd/lbd/internal/kube/resource"
)

func TestHasTopLevelAlternation(t *testing.T) {
	for want, expressions := range map[bool][]string{
		true:  {`a|b`, `(a)|b`, `a)|(b`, `\(a|b`, `[(]a|b`, `a\\|b`, `[a|b`, `[a|\]`},
		false: {``, `(a|b)`, `((a)|b`, `a\|b`, `[a|b]`, `[]|]`, `[^]|]`, `[\]|]`},
	} {
		for _, expression := range expressions {
			if got := resource.HasTopLevelAlternation(expression); got != want {
				t.Errorf("%s: got %t", expression, got)
			}
		}
	}
}
