package main

import (
	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/admin"
)

func flowsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "flows [SERVICE]",
		Short: "List the open flows, with their backend and tier",
		Args:  cobra.MaximumNArgs(1),
		RunE: withClient(func(cmd *cobra.Command, client *admin.Client) error {
			return printer(cmd, asJSON).Flows(client.Flows(cmd.Context(), cmd.Flags().Arg(0)))
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
