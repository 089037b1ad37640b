package main

import (
	"bytes"
	"fmt"
	"html"
	"slices"
	"strings"
	"time"

	"github.com/lbd/lbd/test/internal/fleet"
)

// The plot has a column for each balancer, and a row for each measure. In pixels:
const (
	plotWidth   = 900
	left, top   = 62, 48
	panelHeight = 140
	// The gaps follow each panel. The one across holds its final shares.
	gapAcross, gapDown = 46, 16
	bottom             = 54

	tick = 30 * time.Second
)

// The background is the page's, so every colour must stand out from both white
// and near black. The servers' also differ to the colour-blind.
const ink = "#747c86"

var colours = [servers]string{"#2f81d6", "#e69f00", "#009e73"}

type measure struct {
	title string
	of    func(sample) fleet.Load
	// full is the least load that fills a panel.
	full int
}

var measures = []measure{
	{"Requests", func(s sample) fleet.Load { return s.requests }, 1},
	{"Open watches", func(s sample) fleet.Load { return s.watches }, clients},
}

func plotted(results []result) []result {
	return slices.DeleteFunc(slices.Clone(results), func(r result) bool { return r.event != roll })
}

type canvas struct{ bytes.Buffer }

// panel is a rectangle, with a time across and a share upwards.
type panel struct {
	left, top, width float64
	span             time.Duration
}

func (p panel) x(at time.Duration) float64 { return p.left + p.width*float64(at)/float64(p.span) }
func (p panel) y(share float64) float64    { return p.top + panelHeight*(1-share) }

// draw returns an SVG image of the servers' shares, stacked. All its panels have
// the same scales.
func draw(results []result) []byte {
	var span time.Duration
	for _, r := range results {
		span = max(span, r.samples[len(r.samples)-1].at)
	}
	height := top + len(measures)*(panelHeight+gapDown) + bottom
	var c canvas
	fmt.Fprintf(&c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="Helvetica, Arial, sans-serif" font-size="13" fill="%s">`+"\n", plotWidth, height, ink)
	c.WriteString("<title>Each apiserver's share of the requests and the open watches through a rolling restart</title>\n")

	pitch := float64(plotWidth-left) / float64(len(results))
	for column, r := range results {
		for line, m := range measures {
			p := panel{left + float64(column)*pitch, float64(top + line*(panelHeight+gapDown)), pitch - gapAcross, span}
			c.stack(p, r.samples, m)
			if column == 0 {
				c.shareAxis(p, m.title)
			}
			if line == 0 {
				c.heading(p, r)
			}
			if line == len(measures)-1 {
				c.timeAxis(p)
			}
		}
	}
	c.legend(float64(height - 10))
	c.WriteString("</svg>\n")
	return c.Bytes()
}

func (c *canvas) stack(p panel, samples []sample, m measure) {
	below := func(s sample, server int) float64 {
		return float64(m.of(s)[:server].Total()) / float64(max(m.full, m.of(s).Total()))
	}
	last := samples[len(samples)-1]
	for server, colour := range colours {
		var points []string
		for _, s := range samples {
			points = append(points, fmt.Sprintf("%.1f,%.1f", p.x(s.at), p.y(below(s, server+1))))
		}
		for _, s := range slices.Backward(samples) {
			points = append(points, fmt.Sprintf("%.1f,%.1f", p.x(s.at), p.y(below(s, server))))
		}
		fmt.Fprintf(c, `<polygon fill="%s" points="%s"/>`+"\n", colour, strings.Join(points, " "))

		from, to := below(last, server), below(last, server+1)
		c.text(p.x(last.at)+4, p.y((from+to)/2)+4, `font-weight="bold"`, fmt.Sprintf("%.0f%%", 100*(to-from)))
	}
	for server := 1; server < servers; server++ {
		fmt.Fprintf(c, `<path d="M%.1f %.1fH%.1f" stroke="#fff" stroke-dasharray="4 4"/>`+"\n", p.left, p.y(float64(server)/servers), p.x(last.at))
	}
}

func (c *canvas) heading(p panel, r result) {
	c.text(p.left, p.top-26, `font-size="16" font-weight="bold"`, titles[r.balancer])
	for server, at := range r.stops {
		c.marker(p.x(at), p.top-2, colours[server])
	}
}

func (c *canvas) shareAxis(p panel, title string) {
	c.text(p.left-6, p.y(1)+10, `text-anchor="end"`, "100%")
	c.text(p.left-6, p.y(0), `text-anchor="end"`, "0")
	x, y := p.left-46, p.y(0.5)
	c.text(x, y, fmt.Sprintf(`text-anchor="middle" font-size="14" font-weight="bold" transform="rotate(-90 %.1f %.1f)"`, x, y), title)
}

func (c *canvas) timeAxis(p panel) {
	for at := time.Duration(0); at <= p.span; at += tick {
		fmt.Fprintf(c, `<path d="M%.1f %.1fv5" stroke="%s"/>`+"\n", p.x(at), p.y(0), ink)
		c.text(p.x(at), p.y(0)+19, `text-anchor="middle"`, fmt.Sprintf("%.0f s", at.Seconds()))
	}
}

func (c *canvas) legend(y float64) {
	x := float64(left)
	for server, colour := range colours {
		fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="12" height="12" fill="%s"/>`+"\n", x, y-11, colour)
		c.text(x+17, y, "", serverName(server))
		x += 70
	}
	c.marker(x+20, y, ink)
	c.text(x+31, y, "", "SIGTERM to that server. Dashes mark equal shares; a gap is informers with no watch.")
}

// marker draws a triangle that points down at a place.
func (c *canvas) marker(x, y float64, colour string) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fl-6 -10h12z" fill="%s"/>`+"\n", x, y, colour)
}

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(text))
}
