package demo

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
)

// storm shows how many attempts each failing request costs the backends, without a retry budget and with
// one.
func (s *runner) storm(ctx context.Context) error {
	fmt.Fprintf(s.out, "\n3. A retry storm\nThe backends pass their probes, but now fail every request with 500, on purpose.\n"+
		"The route allows %d retries, and the pool's budget caps their share of all tries.\n\n", retries)
	conns, err := s.clients.connectAll(ctx)
	defer conns.close()
	if err != nil {
		return err
	}

	for _, b := range budgets {
		var (
			sent, denied int
			unexpected   error
		)
		err := conns.send(ctx, request{path: brokenPath + b.pool}, func(r reply, err error) {
			unexpected = cmp.Or(unexpected, err, r.expect(http.StatusInternalServerError, http.StatusServiceUnavailable))
			sent++
			if r.status == http.StatusServiceUnavailable {
				denied++
			}
		})
		if err != nil {
			return err
		}
		if unexpected != nil {
			return fmt.Errorf("every request of the storm should get 500 or 503, but one ended with: %w", unexpected)
		}

		var tries int64
		for _, backend := range s.network.backends {
			tries += backend.failures.Swap(0)
		}
		load := float64(tries) / float64(sent)
		fmt.Fprintf(s.out, "budget %3d%%  %s %.2f× load: %d requests, %d tries, %d retries denied\n",
			b.percent, bar(load/(1+retries)), load, sent, tries, denied)
	}
	return nil
}
