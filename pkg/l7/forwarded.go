package l7

import (
	"net"
	"slices"
	"strings"

	"github.com/lbd/lbd/pkg/l7/internal/stream"
)

const (
	forwardedFor   = "x-forwarded-for"
	forwardedHost  = "x-forwarded-host"
	forwardedProto = "x-forwarded-proto"
)

// origin is what backends are told of a client. Its address is empty if it has no IP address.
type origin struct{ address, scheme string }

func originOf(conn net.Conn, secure bool) origin {
	o := origin{scheme: "http"}
	if secure {
		o.scheme = "https"
	}
	if peer := addressOf(conn.RemoteAddr()); peer.IsValid() {
		o.address = peer.Addr().WithZone("").String()
	}
	return o
}

// stamp replaces what a request claims about its origin with what is known.
func (o origin) stamp(head *stream.Head) {
	head.Fields = withoutClaims(head.Fields)
	for _, field := range [stream.SpareFields]stream.Field{
		{Name: forwardedFor, Value: o.address},
		{Name: forwardedHost, Value: head.Authority},
		{Name: forwardedProto, Value: o.scheme},
	} {
		if field.Value != "" {
			head.Fields = append(head.Fields, field)
		}
	}
}

// withoutClaims also drops the names with underscores, which CGI and its heirs read as dashes.
func withoutClaims(fields stream.Fields) stream.Fields {
	return slices.DeleteFunc(fields, func(f stream.Field) bool {
		if !strings.Contains(f.Name, "forwarded") {
			return false
		}
		switch strings.ReplaceAll(f.Name, "_", "-") {
		case forwardedFor, forwardedHost, forwardedProto, "forwarded":
			return true
		}
		return false
	})
}
