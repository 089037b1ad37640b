package gauge

import (
	"fmt"
	"strconv"
	"strings"
)

// ReplyBytes is the size of the file that h2load fetches.
const ReplyBytes = 1024

// Load is how many HTTP/2 connections h2load opens, and how many requests it
// keeps open on each.
type Load struct {
	Connections, Streams int
}

func (l Load) String() string { return fmt.Sprintf("%d × %d", l.Connections, l.Streams) }

// Command is the h2load that sends so many requests. More arguments may follow.
func (l Load) Command(requests int, url string) []string {
	return []string{
		"h2load",
		"--requests", strconv.Itoa(requests),
		"--clients", strconv.Itoa(l.Connections),
		"--max-concurrent-streams", strconv.Itoa(l.Streams),
		"--connection-inactivity-timeout", "60",
		url,
	}
}

// CheckLoad fails unless h2load's output says that every request got the whole
// reply. It exits with 0 whatever becomes of them.
func CheckLoad(output string, requests int) error { return CheckReplies(output, requests, ReplyBytes) }

// CheckReplies is [CheckLoad] for replies of any size.
func CheckReplies(output string, requests, replyBytes int) error {
	for _, want := range []string{
		fmt.Sprintf(" %d succeeded, 0 failed,", requests),
		fmt.Sprintf("status codes: %d 2xx,", requests),
		fmt.Sprintf("(%d) data", requests*replyBytes),
	} {
		if !strings.Contains(output, want) {
			return fmt.Errorf("not every request succeeded: h2load did not say %q:\n%s", want, output)
		}
	}
	return nil
}
