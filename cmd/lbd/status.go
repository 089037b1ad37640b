package main

import (
	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/admin"
)

func statusCommand() *cobra.Command {
	var asJSON, watch, all bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each backend's state, reason, load and share",
		Args:  cobra.NoArgs,
		RunE: withClient(func(cmd *cobra.Command, client *admin.Client) error {
			p := printer(cmd, asJSON)
			p.All = all
			if !watch {
				return p.Once(cmd.Context(), client)
			}
			ctx, stop := interruptible(cmd)
			defer stop()
			return p.Watch(ctx, client)
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&all, "all", false, "show every route, pool and problem of the Ingresses, as JSON always does")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "print again every second, until interrupted")
	return cmd
}
