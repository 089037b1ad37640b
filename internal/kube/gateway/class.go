package gateway

import (
	"fmt"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/lbd/lbd/internal/kube/resource"
	"github.com/lbd/lbd/internal/model"
)

// SupportedFeatures lists, in alphabetical order, the features that lbd's GatewayClasses declare. The conformance suite
// reads them from a class's status, and runs the tests of each.
var SupportedFeatures = []gatewayv1.FeatureName{
	"BackendTLSPolicy",
	"BackendTLSPolicySANValidation",
	"GRPCRoute",
	"GRPCRouteNamedRouteRule",
	"Gateway",
	"GatewayAddressEmpty",
	"GatewayBackendClientCertificate",
	"GatewayFrontendClientCertificateValidation",
	"GatewayFrontendClientCertificateValidationInsecureFallback",
	"GatewayHTTPListenerIsolation",
	"GatewayHTTPSListenerDetectMisdirectedRequests",
	"GatewayInfrastructure",
	"GatewayPort8080",
	"GatewayStaticAddresses",
	"HTTPRoute",
	"HTTPRoute303RedirectStatusCode",
	"HTTPRoute307RedirectStatusCode",
	"HTTPRoute308RedirectStatusCode",
	"HTTPRouteBackendProtocolH2C",
	"HTTPRouteBackendProtocolWebSocket",
	"HTTPRouteBackendRequestHeaderModification",
	"HTTPRouteBackendTimeout",
	"HTTPRouteCORS",
	"HTTPRouteDestinationPortMatching",
	"HTTPRouteHostRewrite",
	"HTTPRouteMethodMatching",
	"HTTPRouteNamedRouteRule",
	"HTTPRouteParentRefPort",
	"HTTPRoutePathRedirect",
	"HTTPRoutePathRewrite",
	"HTTPRoutePortRedirect",
	"HTTPRouteQueryParamMatching",
	"HTTPRouteRequestMirror",
	"HTTPRouteRequestMultipleMirrors",
	"HTTPRouteRequestPercentageMirror",
	"HTTPRouteRequestTimeout",
	"HTTPRouteResponseHeaderModification",
	"HTTPRouteRetry",
	"HTTPRouteRetryBackendTimeout",
	"HTTPRouteRetryConnectionError",
	"HTTPRouteSchemeRedirect",
	"ListenerSet",
	"ReferenceGrant",
	"TCPRoute",
	"TLSRoute",
	"TLSRouteModeMixed",
	"TLSRouteModeTerminate",
	"UDPRoute",
}

// readClasses sets the statuses of lbd's GatewayClasses, and returns the faults for which each is not accepted.
func (t *translation) readClasses() map[gatewayv1.ObjectName]faults {
	classes, conditions := map[gatewayv1.ObjectName]faults{}, []string{conditionAccepted}
	if len(t.objects.CRDs) > 0 {
		conditions = append(conditions, conditionSupportedVersion)
	}
	for _, class := range t.objects.GatewayClasses {
		if string(class.Spec.ControllerName) != t.settings.ControllerName {
			continue
		}
		var found faults
		if class.Spec.ParametersRef != nil {
			found.add(newFault(conditionAccepted, gatewayv1.GatewayClassReasonInvalidParameters, takesNoParameters, "remove parametersRef"))
		}
		classes[gatewayv1.ObjectName(class.Name)] = found
		found.add(t.checkVersions())

		status := &gatewayv1.GatewayClassStatus{Conditions: found.conditions(class.Generation, conditions...)}
		for _, name := range SupportedFeatures {
			status.SupportedFeatures = append(status.SupportedFeatures, gatewayv1.SupportedFeature{Name: name})
		}
		origin := resource.OriginOf(model.KindGatewayClass, class)
		setStatus(t.result.Statuses.GatewayClasses, t.last.Statuses.GatewayClasses, origin, status)
		t.addProblems(origin, "", found)
	}
	return classes
}

const takesNoParameters = "lbd takes its settings from its config file, and reads no kind of parameters"

// checkParameters refuses a Gateway that has parameters, or whose class has.
func (g *gateway) checkParameters(classFaults faults) {
	if len(classFaults) > 0 {
		g.faults.add(newFault(conditionAccepted, gatewayv1.GatewayReasonInvalidParameters,
			fmt.Sprintf("the GatewayClass %s is not accepted", resource.Quote(string(g.Spec.GatewayClassName))), "remove that class's parametersRef"))
	}
	if g.Spec.Infrastructure != nil && g.Spec.Infrastructure.ParametersRef != nil {
		g.faults.add(newFault(conditionAccepted, gatewayv1.GatewayReasonInvalidParameters, takesNoParameters, "remove infrastructure.parametersRef"))
	}
}
