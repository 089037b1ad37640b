package main

import "github.com/spf13/cobra"

func statusCommand() *cobra.Command {
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each backend's state, reason, load and share",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := adminClient(cmd)
			if err != nil {
				return err
			}
			if !watch {
				return printer(cmd, asJSON).Once(cmd.Context(), client)
			}
			ctx, stop := interruptible(cmd)
			defer stop()
			return printer(cmd, asJSON).Watch(ctx, client)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "print again every second, until interrupted")
	return cmd
}
