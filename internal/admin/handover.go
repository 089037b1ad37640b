package admin

import (
	"context"
	"time"
)

// HandoverTimeout is the default for how long the new binary may take to start serving.
const HandoverTimeout = time.Minute

// HandoverRequest asks lbd to give its work to the binary that is now at its path.
type HandoverRequest struct {
	// Timeout is zero for [HandoverTimeout].
	Timeout time.Duration `json:"timeout"`
}

// HandedOver reports a handover that has succeeded.
type HandedOver struct {
	Binary string `json:"binary"`
	// From and To are process ids.
	From int `json:"from"`
	To   int `json:"to"`
}

// Handover returns once the new binary serves, or with the reason why the old one still does.
func (c *Client) Handover(ctx context.Context, r HandoverRequest) (done HandedOver, err error) {
	err = c.call(ctx, max(r.Timeout, HandoverTimeout)+callTimeout, "POST /handover", r, &done)
	return done, err
}
