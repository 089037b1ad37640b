package probe

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/lbd/lbd/internal/pool"
)

const (
	// maxResponse bounds what a probe reads, headers and body together.
	maxResponse = 256 << 10
	// readSize is the size of the read buffer, which is large enough for most responses.
	readSize = 1 << 10
	// maxChecks is the most failed checks (see failedCheck) that the text of a failure lists by name.
	maxChecks = 3
)

// failedCheck matches a line such as "[-]etcd failed: reason withheld", in the
// body of a Kubernetes-style health endpoint.
var failedCheck = regexp.MustCompile(`\[-\]([\w./-]+)`)

// httpRequest is the text of a request, together with what it was made from.
type httpRequest struct {
	target        netip.AddrPort
	authorization string
	path          string // without the query
	text          []byte
}

// requestFor returns the request for a target. It builds a new one only if the target or the token has changed.
func (p *Prober) requestFor(target netip.AddrPort) (*httpRequest, error) {
	authorization := p.authorization()
	if last := p.request.Load(); last != nil && last.target == target && last.authorization == authorization {
		return last, nil
	}
	req, err := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://"+p.authority(target)+p.health.Path, nil)
	if err != nil {
		return nil, err
	}
	req.Close = true
	req.Header.Set("User-Agent", userAgent)
	maps.Copy(req.Header, p.health.Headers)
	if authorization != "" {
		req.Header.Set("Authorization", authorization)
	}
	var text bytes.Buffer
	if err := req.Write(&text); err != nil {
		return nil, err
	}
	request := &httpRequest{target, authorization, req.URL.EscapedPath(), text.Bytes()}
	p.request.Store(request)
	return request, nil
}

var readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, readSize) }}

// askHTTP sends an HTTP/1.1 request on conn. It uses no http.Client, so there are no redirects, proxies or
// retries.
func (a *attempt) askHTTP(ctx context.Context, conn net.Conn) (verdict, error) {
	request, err := a.requestFor(a.target)
	if err != nil {
		return verdict{}, err
	}
	if conn, err = a.secure(ctx, conn, a.target, "http/1.1"); err != nil {
		return verdict{}, err
	}
	if _, err := conn.Write(request.text[a.sent:]); err != nil {
		return verdict{}, err
	}
	return a.judgeResponse(request, io.LimitReader(conn, maxResponse))
}

// judgeResponse reads the response to a request, and returns its verdict.
func (p *Prober) judgeResponse(request *httpRequest, response io.Reader) (verdict, error) {
	reader := readers.Get().(*bufio.Reader)
	defer readers.Put(reader)
	reader.Reset(response)
	code, body, err := readResponse(reader)
	if err != nil {
		return verdict{}, err
	}
	if p.health.Expects(code) {
		return verdict{outcome: pool.Passed}, nil
	}
	return httpFailure(request.path, code, body), nil
}

// readResponse returns the final response, after any 1xx responses. Only the status decides a probe, so a
// truncated body is not an error.
func readResponse(r *bufio.Reader) (code int, body []byte, err error) {
	for code < http.StatusOK {
		resp, err := http.ReadResponse(r, nil)
		if err != nil {
			return 0, nil, err
		}
		code = resp.StatusCode
		body, _ = io.ReadAll(resp.Body)
		_ = resp.Body.Close()
	}
	return code, body, nil
}

// httpFailure returns the verdict for a response with an unexpected status. Its reason
// includes the path but not the query, which may hold a secret.
func httpFailure(path string, code int, body []byte) verdict {
	v := verdict{pool.Failed, fmt.Sprintf("%s %d", path, code)}
	var checks []string
	for _, match := range failedCheck.FindAllSubmatch(body, -1) {
		checks = append(checks, string(match[1]))
	}
	if i := slices.Index(checks, "shutdown"); i >= 0 {
		v.outcome = pool.ShuttingDown
		checks = slices.Insert(slices.Delete(checks, i, i+1), 0, "shutdown")
	}
	if len(checks) > maxChecks {
		checks = append(checks[:maxChecks], fmt.Sprintf("%d more", len(checks)-maxChecks))
	}
	if len(checks) > 0 {
		v.detail += " (" + printable(strings.Join(checks, ", ")) + ")"
	}
	return v
}
