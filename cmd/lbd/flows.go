package main

import (
	"strings"

	"github.com/spf13/cobra"
)

func flowsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "flows [SERVICE]",
		Short: "List the open flows, with their backend and tier",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := adminClient(cmd)
			if err != nil {
				return err
			}
			return printer(cmd, asJSON).Flows(client.Flows(cmd.Context(), strings.Join(args, "")))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
