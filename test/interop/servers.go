package interop

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/lbd/lbd/internal/lab/labtest"
	"github.com/lbd/lbd/test/internal/rig"
)

// application echoes a request's body, and names its method and target in X-Request.
// /stream gives no length, and /204 and /304 have those statuses. testdata has the same for Node and gunicorn.
func application(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("X-Request", r.Method+" "+r.RequestURI)
	// The client notices a failed write.
	switch r.URL.Path {
	case "/204":
		w.WriteHeader(http.StatusNoContent)
	case "/304":
		w.WriteHeader(http.StatusNotModified)
	case "/stream":
		_, _ = w.Write(body[:len(body)/2])
		_ = http.NewResponseController(w).Flush()
		_, _ = w.Write(body[len(body)/2:])
	default:
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = w.Write(body)
	}
}

func startNetHTTP(t *testing.T, address netip.AddrPort) {
	t.Helper()
	server := &http.Server{Handler: http.HandlerFunc(application), Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	listener := listen(t, address)
	go func() { _ = server.Serve(listener) }() // It ends with the test.
	t.Cleanup(func() { server.Close() })
}

func startNode(t *testing.T, address netip.AddrPort) {
	t.Helper()
	if output, err := node(t, "--eval", `require("ws")`).CombinedOutput(); err != nil {
		labtest.Skip(t, fmt.Sprintf("Node lacks the module ws; run `make test-e2e`: %v\n%s", err, output))
	}
	serve(t, node(t, "testdata/server.js", address.Addr().String(), fmt.Sprint(address.Port())), address)
}

// node runs a script that may use the modules of Debian's packages.
func node(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := rig.Installed(t, "node", args...)
	cmd.Env = append(os.Environ(), "NODE_PATH="+os.Getenv("NODE_PATH")+":/usr/share/nodejs")
	return cmd
}

// startGunicorn leaves the default of one sync worker, which serves one connection at a time and closes each.
func startGunicorn(t *testing.T, address netip.AddrPort) {
	t.Helper()
	cmd := rig.Installed(t, "gunicorn", "--bind", address.String(), "--chdir", "testdata", "app")
	cmd.Env = append(os.Environ(), "PYTHONDONTWRITEBYTECODE=1")
	serve(t, cmd, address)
}

// frontend is where clients reach a server through lbd.
type frontend struct {
	plain, secure string
	certificate   *certificate
	backend       netip.AddrPort
}

// behindLBD starts a server, and an lbd that takes cleartext and TLS before it.
func behindLBD(t *testing.T, start func(*testing.T, netip.AddrPort), toHTTP2 bool) frontend {
	t.Helper()
	address := newAddress()
	plain, secure, backend := netip.AddrPortFrom(address, 8080), netip.AddrPortFrom(address, 8443), netip.AddrPortFrom(address, 9000)
	certificate := newCertificate(t, address)
	start(t, backend)
	startLBD(t, []route{
		{front: plain, backend: backend, toHTTP2: toHTTP2},
		{front: secure, backend: backend, toHTTP2: toHTTP2, frontTLS: certificate},
	})
	return frontend{"http://" + plain.String(), "https://" + secure.String(), certificate, backend}
}
