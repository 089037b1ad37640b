package main

import (
	"encoding/xml"
	"slices"
	"testing"
	"time"

	"github.com/lbd/lbd/test/internal/fleet"
)

func TestThePlotStacksTheSharesOfEachRoll(t *testing.T) {
	even, none := fleet.Load{7, 7, 7}, fleet.Load{0, 0, 0}
	short := []sample{{0, none, even}, {30 * time.Second, fleet.Load{3, 1, 0}, fleet.Load{9, 0, 0}}}
	long := []sample{{0, even, even}, {time.Minute, even, even}}
	var image struct {
		Polygons []struct {
			Points string `xml:"points,attr"`
		} `xml:"polygon"`
		Texts []string `xml:"text"`
	}
	err := xml.Unmarshal(draw(plotted([]result{
		{row: row{roll, haproxy}, samples: short, stops: []time.Duration{1, 2, 3}},
		{row: row{sigkill, l4LeastConn}, samples: long},
		{row: row{roll, l7}, samples: long},
	})), &image)
	if want := 2 * len(measures) * servers; err != nil || len(image.Polygons) != want {
		t.Fatalf("got %d areas and %v, want %d", len(image.Polygons), err, want)
	}

	// The first panel is 373 wide from 62, and runs up from 188 to 48. Its roll
	// took half as long as the other, and begins with no load.
	for server, want := range []string{
		"62.0,188.0 248.5,83.0 248.5,188.0 62.0,188.0",
		"62.0,188.0 248.5,48.0 248.5,83.0 62.0,188.0",
		"62.0,188.0 248.5,48.0 248.5,48.0 62.0,188.0",
	} {
		if got := image.Polygons[server].Points; got != want {
			t.Errorf("the area of %s is %s, want %s", serverName(server), got, want)
		}
	}
	for _, want := range []string{"HAProxy, TCP mode", "lbd L7", "75%", "25%", "10%", "0%", "33%", "60 s", "cp-3"} {
		if !slices.Contains(image.Texts, want) {
			t.Errorf("the plot lacks the label %q: %q", want, image.Texts)
		}
	}
}
