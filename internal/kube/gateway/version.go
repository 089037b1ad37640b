package gateway

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/consts"

	"github.com/lbd/lbd/internal/kube/resource"
)

const conditionSupportedVersion = string(gatewayv1.GatewayClassConditionStatusSupportedVersion)

// These are the first and the last release of Gateway API whose CRDs lbd knows, with any patch number.
var oldestRelease, newestRelease = version.MajorMinor(1, 1), version.MustParseMajorMinor(consts.BundleVersion)

// checkVersions returns a fault if any of the CRDs comes from another release. lbd still serves what it can read of them.
func (t *translation) checkVersions() *fault {
	var unknown []string
	for _, crd := range t.objects.CRDs {
		text := crd.Annotations[consts.BundleVersionAnnotation]
		if release, err := version.ParseMajorMinor(text); err != nil || release.LessThan(oldestRelease) || newestRelease.LessThan(release) {
			unknown = append(unknown, resource.Quote(text))
		}
	}
	if len(unknown) == 0 {
		return nil
	}
	slices.Sort(unknown)
	return newFault(conditionSupportedVersion, gatewayv1.GatewayClassReasonUnsupportedVersion,
		fmt.Sprintf("some of Gateway API's CRDs have the bundle version %s, and lbd ignores any field that it does not know", strings.Join(slices.Compact(unknown), " or ")),
		fmt.Sprintf("install a version from v%v to v%v, or upgrade lbd", oldestRelease, newestRelease))
}
