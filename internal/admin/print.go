package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	watchInterval = time.Second

	cursorHome = "\x1b[H"
	clearRight = "\x1b[K"
	clearBelow = "\x1b[J"
)

// Printer writes what the commands show, as text or as JSON.
type Printer struct {
	Out, Err io.Writer
	JSON     bool
	// All has the text of a status leave nothing out.
	All bool
}

func (p Printer) text(status Status, now time.Time) string {
	if p.All {
		return status.FullText(now)
	}
	return status.Text(now)
}

// Once prints one reading.
func (p Printer) Once(ctx context.Context, c *Client) error {
	status, err := c.Status(ctx)
	if err != nil {
		return err
	}
	if p.JSON {
		encoder := json.NewEncoder(p.Out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(status)
	}
	_, err = io.WriteString(p.Out, p.text(status, time.Now()))
	return err
}

// Watch prints a reading every second until ctx ends; as JSON, one a line.
// After the first, a reading that fails is reported once and the watch goes on, so
// that it spans a restart.
func (p Printer) Watch(ctx context.Context, c *Client) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var trouble string
	for first := true; ; first = false {
		status, err := c.Status(ctx)
		switch {
		case err == nil:
			trouble = ""
			if err := p.frame(status); err != nil {
				return err
			}
		case ctx.Err() != nil:
		case first:
			return err
		case err.Error() != trouble:
			trouble = err.Error()
			fmt.Fprintln(p.Err, time.Now().Format(time.TimeOnly), trouble)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

func (p Printer) frame(status Status) error {
	if p.JSON {
		return json.NewEncoder(p.Out).Encode(status)
	}
	now := time.Now()
	text := now.Format(time.DateTime) + "\n\n" + p.text(status, now) + "\n"
	if IsTerminal(p.Out) {
		// Writing over the last frame does not flicker, as clearing it first would.
		text = cursorHome + strings.ReplaceAll(text, "\n", clearRight+"\n") + clearBelow
	}
	_, err := io.WriteString(p.Out, text)
	return err
}

// IsTerminal reports whether w takes colours and cursor movements.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), unix.TCGETS)
	return err == nil
}
