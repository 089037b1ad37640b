package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// manClosing holds the man page's last sections, in Markdown.
const manClosing = `
# EXIT STATUS
0 when done, 1 when failed, and 2 for wrong usage.

# FILES
*/etc/lbd/lbd.yaml*
: The configuration.

*/var/lib/lbd*
: The admin socket, and the state that must outlive a reboot (**node.stateDir**).

*/run/lbd-bpf*
: The pinned programs and maps, which go on forwarding while lbd is stopped (**node.pinDir**).

# SEE ALSO
**systemctl**(1). The full manual and example files are in */usr/share/doc/lbd*,
or from the tarball in */usr/local/share/doc/lbd*.`

func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man",
		Short:  "Print the man page, in roff",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			version, _ := versionAndCommit()
			header := &doc.GenManHeader{Section: "8", Source: "lbd " + version, Manual: "System Manager's Manual"}
			return doc.GenMan(singlePage(cmd.Root()), header, cmd.OutOrStdout())
		},
	}
}

// singlePage returns a command whose description covers all of root's commands. Cobra
// writes one man page for each command, and `man lbd` should show them all.
func singlePage(root *cobra.Command) *cobra.Command {
	var text strings.Builder
	text.WriteString("Every command takes these flags:\n" + codeBlock(root.PersistentFlags().FlagUsages()) + "# COMMANDS\n")
	for _, cmd := range root.Commands() {
		if cmd.IsAvailableCommand() {
			fmt.Fprintf(&text, "### %s %s\n%s\n", root.Name(), cmd.Use, cmp.Or(cmd.Long, cmd.Short+"."))
			text.WriteString(codeBlock(cmd.LocalFlags().FlagUsagesWrapped(72)) + codeBlock(cmd.Example))
		}
	}
	page := &cobra.Command{Use: root.Name() + " COMMAND [flags]", Short: root.Short, Long: text.String() + manClosing, DisableAutoGenTag: true}
	page.Flags().Bool("help", false, "")
	page.Flag("help").Hidden = true // Cobra would otherwise add an OPTIONS section after SEE ALSO.
	return page
}

func codeBlock(text string) string {
	if text == "" {
		return "\n"
	}
	return "\n```\n" + strings.TrimRight(text, "\n") + "\n```\n\n"
}
