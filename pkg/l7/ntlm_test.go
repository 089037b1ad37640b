package l7_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/lbd/lbd/pkg/l7/internal/frametest"
)

// signInServer signs in a connection after two requests on it, as IIS does.
type signInServer struct {
	scheme string
	// challenged and users are by a connection's remote address.
	challenged, users sync.Map
}

func (s *signInServer) serve(w http.ResponseWriter, r *http.Request) {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), s.scheme+" ")
	if _, challenged := s.challenged.LoadAndDelete(r.RemoteAddr); challenged && token != "" {
		s.users.Store(r.RemoteAddr, token)
	}
	if user, signedIn := s.users.Load(r.RemoteAddr); signedIn {
		_, _ = io.WriteString(w, "the page of "+user.(string))
		return
	}
	if token == "hello" {
		s.challenged.Store(r.RemoteAddr, true)
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="a", `+s.scheme)
	w.WriteHeader(http.StatusUnauthorized)
}

func TestAConnectionThatIsSignedInServesNoOtherClient(t *testing.T) {
	for _, scheme := range []string{"NTLM", "Negotiate", "ntlm"} {
		pairings(t, []wire{h1, h2TLS}, func(t *testing.T, front, back wire) {
			handler := (&signInServer{scheme: scheme}).serve
			r := start(t, front, back.pool("p", back.serve(t, handler), back.serve(t, handler), back.serve(t, handler)), oneWorker)
			strangersAreRefused := func() {
				t.Helper()
				for range 8 {
					fetch(front.client(t), r.request(http.MethodGet, "/", nil)).want(t, 401, "")
				}
			}
			r.get("/").want(t, 401, "")
			r.get("/", "Authorization", scheme+" hello").want(t, 401, "")
			strangersAreRefused()
			r.get("/", "Authorization", scheme+" alice").want(t, 200, "the page of alice")
			strangersAreRefused()
			for range 8 {
				r.get("/").want(t, 200, "the page of alice")
			}
			r.client.CloseIdleConnections()
			strangersAreRefused()
		})
	}
}

func TestAConnectionThatHasSeenNTLMClosesWithItsClient(t *testing.T) {
	backend := frametest.Listen(t)
	r := start(t, h1, h1.pool("p", backend.Address))
	for _, credentials := range []string{"", "Authorization: NTLM TlRMTVNTUAAB\r\n"} {
		client := r.dialRaw("GET / HTTP/1.1\r\nHost: a\r\n" + credentials + "\r\n")
		server := backend.Conn()
		readHead(t, server)
		_, _ = io.WriteString(server, "HTTP/1.1 401 Unauthorized\r\nWWW-Authenticate: NTLM\r\nContent-Length: 0\r\n\r\n")
		readHead(t, client)
		must(t, client.Close())
		_, err := server.Read(make([]byte, 1))
		equal(t, "the backend's next read", err, io.EOF)
	}
}
