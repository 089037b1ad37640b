package main

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/daemon"
)

func runCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "run",
		Short: "Run the balancer",
		Long: `Run the balancer in the foreground, logging to standard error.

SIGHUP reloads the file. SIGTERM and SIGINT ask the L7 tier's clients to reconnect,
and wait for open requests and proxied connections, up to node.shutdownTimeout or a
second signal. lbd serves new ones meanwhile, and leaves the kernel forwarding.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return daemon.Run(configFile(cmd), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
}
