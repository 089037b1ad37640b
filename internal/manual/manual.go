// Package manual renders lbd's commands as a man page.
package manual

import (
	"cmp"
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// closing holds the sections that no command describes.
//
//go:embed closing.roff
var closing string

// Page returns lbd(8) in roff, with every visible command under root and its flags.
func Page(root *cobra.Command, version string, date time.Time) string {
	var p page
	p.macro("TH", fmt.Sprintf(`LBD 8 %s "lbd %s" "System Manager's Manual"`, date.UTC().Format(time.DateOnly), escape(version)))
	p.macro("SH", "NAME")
	p.text(root.Name() + " - " + strings.ToLower(root.Short[:1]) + root.Short[1:])
	p.macro("SH", "SYNOPSIS")
	p.macro("B", root.Name())
	p.macro("I", "COMMAND")
	p.text("[flags]")
	p.macro("SH", "OPTIONS")
	p.flags(root.PersistentFlags())
	p.macro("SH", "COMMANDS")
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			p.command(cmd)
		}
	}
	return p.String() + closing
}

type page struct{ strings.Builder }

func (p *page) command(cmd *cobra.Command) {
	p.macro("SS", escape(cmd.Parent().CommandPath()+" "+cmd.Use))
	for i, paragraph := range strings.Split(cmp.Or(cmd.Long, cmd.Short+"."), "\n\n") {
		if i > 0 {
			p.macro("PP", "")
		}
		p.text(paragraph)
	}
	p.flags(cmd.LocalFlags())
	if cmd.Example != "" {
		p.macro("PP", "")
		p.macro("EX", "")
		p.text(cmd.Example)
		p.macro("EE", "")
	}
}

func (p *page) flags(flags *pflag.FlagSet) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden || flag.Name == "help" {
			return
		}
		tag := `\fB` + escape("--"+flag.Name) + `\fR`
		if flag.Shorthand != "" {
			tag = `\fB` + escape("-"+flag.Shorthand) + `\fR, ` + tag
		}
		value, usage := pflag.UnquoteUsage(flag)
		if value != "" {
			tag += ` \fI` + escape(value) + `\fR`
			if flag.DefValue != "" {
				usage += " (default " + flag.DefValue + ")"
			}
		}
		p.macro("TP", "")
		p.WriteString(tag + "\n")
		p.text(usage)
	})
}

func (p *page) macro(name, arguments string) {
	p.WriteString(strings.TrimSpace("."+name+" "+arguments) + "\n")
}

func (p *page) text(text string) {
	for line := range strings.SplitSeq(escape(text), "\n") {
		if strings.HasPrefix(line, ".") {
			p.WriteString(`\&`) // or the line would be a request
		}
		p.WriteString(line + "\n")
	}
}

// escape keeps roff from turning what a reader may paste into typography.
var escape = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, `"`, `\(dq`, "~", `\(ti`, "^", `\(ha`).Replace
