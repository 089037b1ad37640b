package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/demo"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Show a rolling restart, a canary and a retry storm in a private network",
		Long: `Demo runs lbd, backends and clients of its own through a rolling restart, a
canary release and a retry storm, and reports the requests sent and failed. As
root it forwards in native XDP between network namespaces; otherwise it proxies
on loopback. It reads no config file and leaves nothing behind.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return fmt.Errorf("find the lbd program: %w", err)
			}
			// Neither a signal nor a closed pipe may end the demo before it has cleaned up.
			signal.Ignore(syscall.SIGPIPE)
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			return demo.Run(ctx, self, cmd.OutOrStdout())
		},
	}
}
