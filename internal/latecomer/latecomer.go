// Package latecomer lets the daemon shut both tiers down at once.
//
// The L4 tier's shutdown waits for the connections that it has diverted, and those end
// only once the L7 tier's has begun. That in turn must not end while a connection is
// still on its way from one tier to the other.
package latecomer

import "context"

type key struct{}

// Expect returns a context for a shutdown that connections may join until last is closed.
func Expect(ctx context.Context, last <-chan struct{}) context.Context {
	return context.WithValue(ctx, key{}, last)
}

// Await returns when no more are expected, or ctx ends.
func Await(ctx context.Context) {
	if last, expected := ctx.Value(key{}).(<-chan struct{}); expected {
		select {
		case <-last:
		case <-ctx.Done():
		}
	}
}
