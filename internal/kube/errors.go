package kube

import (
	"errors"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// statusCode returns the HTTP status with which the API refused a request, or 0 if it did not answer.
func statusCode(err error) int32 {
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return 0
	}
	return answer.Status().Code
}

// isServerFault reports whether a failed request might succeed at another server, or on a new connection.
func isServerFault(err error) bool {
	code := statusCode(err)
	return code == 0 || code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusUnauthorized
}

// isExpired reports whether the server no longer has the resource version that a watch or a page asked for.
func isExpired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// advice returns the fix for an error, to be appended to its message, or "" if none is known.
func advice(err error) string {
	switch {
	case apierrors.IsForbidden(err):
		return "; grant that, as lbd's examples/rbac does"
	case apierrors.IsUnauthorized(err):
		return "; renew lbd's credentials"
	}
	return ""
}

// withoutURL drops the request's URL from an error, since its length would hide the cause.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
