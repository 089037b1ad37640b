package admin

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"net/http"
	"time"
)

// maxRequestBytes leaves room for a [Report] on tens of thousands of backends.
const maxRequestBytes = 16 << 20

// Daemon is what the socket gives access to.
type Daemon interface {
	Status() (Status, error)
	Reload() error
	// Drain and Undrain return once the change is in force on this node.
	Drain(context.Context, DrainRequest) error
	Undrain(context.Context, DrainRequest) error
	// Flows lists those of a service, or with an empty name of all.
	Flows(service string) (iter.Seq2[Flow, error], error)
	Rebalance(context.Context, RebalanceRequest) (Rebalanced, error)
	// Handover runs to its end even if the caller goes.
	Handover(HandoverRequest) (HandedOver, error)
	// Report is for a process that has handed over.
	Report(context.Context, Report) (Orders, error)
}

// Handler serves the calls that a [Client] makes.
func Handler(d Daemon) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		status, err := d.Status()
		answer(w, status, err)
	})
	mux.HandleFunc("POST /reload", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, struct{}{}, d.Reload())
	})
	mux.HandleFunc("POST /drain", taking(func(ctx context.Context, r DrainRequest) (struct{}, error) { return struct{}{}, d.Drain(ctx, r) }))
	mux.HandleFunc("POST /undrain", taking(func(ctx context.Context, r DrainRequest) (struct{}, error) { return struct{}{}, d.Undrain(ctx, r) }))
	mux.HandleFunc("POST /rebalance", taking(d.Rebalance))
	mux.HandleFunc("POST /handover", taking(func(_ context.Context, r HandoverRequest) (HandedOver, error) { return d.Handover(r) }))
	mux.HandleFunc("POST /report", taking(d.Report))
	mux.HandleFunc("GET /flows", func(w http.ResponseWriter, r *http.Request) { serveFlows(d, w, r) })
	return mux
}

// taking serves a call that has a request. Its context ends when the caller goes.
func taking[Request, Answer any](do func(context.Context, Request) (Answer, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
		if err == nil {
			err = json.Unmarshal(body, &request)
		}
		if err != nil {
			http.Error(w, "read the request: "+err.Error(), http.StatusBadRequest)
			return
		}
		takeTime(w)
		result, err := do(r.Context(), request)
		answer(w, result, err)
	}
}

// takeTime lifts the server's deadline. The client keeps its own.
func takeTime(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Time{}) // fails only when the caller has gone
}

func answer[Answer any](w http.ResponseWriter, result Answer, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(result) // likewise
}
