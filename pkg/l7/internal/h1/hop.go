package h1

import (
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

// hop is what a head says about its own connection: how its body is framed, and what follows it
// (RFC 9110, section 7.6.1; RFC 9112, sections 6 and 9).
type hop struct {
	// http10 means that the message is HTTP/1.0.
	http10 bool
	length int64
	// codings counts the transfer codings, and chunked means that the last is that.
	codings int
	chunked bool
	// These are options of the Connection header.
	close, keepAlive bool
	// protocols holds those of the Upgrade header that may be switched to, and forbidden means that it has others.
	protocols []string
	forbidden bool
	// idleTimeout is that of the Keep-Alive header, if hasIdleTimeout.
	idleTimeout    time.Duration
	hasIdleTimeout bool
	// nominated holds the other names in the Connection header.
	nominated map[string]bool
}

// persistent reports whether the sender will keep the connection for another exchange.
func (h *hop) persistent() bool { return !h.close && (!h.http10 || h.keepAlive) }

// items returns the members of a list that are not empty.
func items(list string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for item := range strings.SplitSeq(list, ",") {
			item = trimBlanks(item)
			if item != "" && !yield(item) {
				return
			}
		}
	}
}

// equalToken compares with a token in lower case. strings.EqualFold would take the Kelvin sign for a k.
func equalToken(text, token string) bool {
	return len(text) == len(token) && strings.EqualFold(text, token)
}

// take reads the hop-by-hop fields, and returns the others. Placeholders stand for some that it removes.
func (h *hop) take(fields stream.Fields) (stream.Fields, error) {
	h.length = stream.UnknownLength
	kept := fields[:0]
	for i := range fields {
		f := &fields[i]
		switch f.Name {
		case "content-length":
			repeated := h.length != stream.UnknownLength
			var err error
			if f.Value, err = h.readLength(f.Value); err != nil {
				return nil, err
			}
			if repeated {
				continue
			}
		case "transfer-encoding":
			h.readCodings(f.Value)
			*f = placeholder(f, stream.TransferEncodingSlot)
		case "connection":
			h.readOptions(f.Value)
			*f = placeholder(f, stream.ConnectionSlot)
		case "upgrade":
			h.readProtocols(f.Value)
			*f = placeholder(f, stream.UpgradeSlot)
		case "te":
			if !hasItem(f.Value, "trailers") {
				continue
			}
			f.Value = "trailers"
		case "keep-alive":
			h.readKeepAlive(f.Value)
			continue
		case "proxy-connection":
			continue
		}
		kept = append(kept, *f)
	}
	if h.nominated != nil {
		kept = slices.DeleteFunc(kept, func(f stream.Field) bool { return h.nominated[f.Name] })
	}
	return kept, nil
}

func hasItem(list, token string) bool {
	for item := range items(list) {
		if equalToken(item, token) {
			return true
		}
	}
	return false
}

func placeholder(f *stream.Field, slot stream.Slot) stream.Field {
	return stream.Field{Spelling: f.Spelling, Slot: slot}
}

// readLength takes a number, or a list that repeats one, and returns its text.
func (h *hop) readLength(value string) (number string, err error) {
	for more := true; more; {
		number, value, more = strings.Cut(value, ",")
		number = trimBlanks(number)
		length, err := strconv.ParseUint(number, 10, 63)
		if err != nil || h.length != stream.UnknownLength && h.length != int64(length) {
			return "", malformed("Content-Length is not one number")
		}
		h.length = int64(length)
	}
	return number, nil
}

// readCodings counts an empty one too, which parsers differ on.
func (h *hop) readCodings(value string) {
	for coding := range strings.SplitSeq(value, ",") {
		h.codings++
		h.chunked = equalToken(trimBlanks(coding), "chunked")
	}
}

func (h *hop) readOptions(value string) {
	for option := range items(value) {
		switch {
		case equalToken(option, "keep-alive"):
			h.keepAlive = true
		case equalToken(option, "close"):
			h.close = true
		case equalToken(option, "upgrade"), equalToken(option, "te"):
			// Their headers say it all.
		case equalToken(option, "content-length"), equalToken(option, "host"):
			// A sender must not be able to remove what its own message is read and routed by.
		default:
			if h.nominated == nil {
				h.nominated = map[string]bool{}
			}
			h.nominated[strings.ToLower(option)] = true
		}
	}
}

// readProtocols forbids h2c and TLS: requests in such a tunnel would pass no route and no check.
func (h *hop) readProtocols(value string) {
	for protocol := range items(value) {
		switch name, _, _ := strings.Cut(strings.ToLower(protocol), "/"); name {
		case "", "h2c", "h2", "http", "tls":
			h.forbidden = true
		default:
			h.protocols = append(h.protocols, protocol)
		}
	}
}

func (h *hop) readKeepAlive(value string) {
	for parameter := range items(value) {
		if name, text, _ := strings.Cut(parameter, "="); equalToken(trimBlanks(name), "timeout") {
			if seconds, err := strconv.ParseUint(strings.Trim(text, ` "`), 10, 31); err == nil {
				h.idleTimeout, h.hasIdleTimeout = time.Duration(seconds)*time.Second, true
			}
		}
	}
}

// checkCodings allows only chunked, and that once.
func (h *hop) checkCodings() error {
	if h.codings > 1 || h.codings == 1 && !h.chunked {
		return malformed("Transfer-Encoding is not just chunked")
	}
	return nil
}
