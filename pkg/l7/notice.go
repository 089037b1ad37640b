package l7

import (
	"golang.org/x/net/http2"

	"github.com/lbd/lbd/pkg/l7/internal/policy"
	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// notice is a short response that is held back until it is whole, since it may say
// that the request never ran.
type notice struct {
	head *stream.Head
	body []byte
}

// readNotice is [try.Data] while a response is held back.
func (t *try) readNotice(p []byte, end bool) int {
	if t.notice.body = append(t.notice.body, p...); !end {
		return 0
	}
	if x := t.exchange; policy.IsShutdownNotice(t.notice.body) {
		if step := x.decide(stream.Unsent, false); step != policy.Stop {
			t.abandon(http2.ErrCodeCancel)
			x.take(step, nil)
			return len(p)
		}
	}
	return t.passNotice(true)
}

// passNotice treats it as any other response after all.
func (t *try) passNotice(end bool) (forwarded int) {
	held := t.notice
	t.notice = nil
	t.respond(held.head, false)
	return t.Data(held.body, end)
}
