package doctor

import (
	"strings"
	"testing"

	"github.com/lbd/lbd/internal/admin"
)

func TestDoctorDoesNotAdviseRunningDoctor(t *testing.T) {
	found := activeFailures([]admin.Failure{{Active: true, Fix: "Add the route." + admin.AskDoctor}})
	if len(found) != 1 || !strings.HasSuffix(found[0].fix, "Add the route.") {
		t.Errorf("got %+v", found)
	}
}
