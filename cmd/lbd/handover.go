package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/admin"
)

func handoverCommand() *cobra.Command {
	var request admin.HandoverRequest
	cmd := &cobra.Command{
		Use:   "handover",
		Short: "Upgrade the running lbd without refusing a connection",
		Long: `Make the running lbd start the binary that is now at its path, with the same
arguments, and give it the sockets, the maps and the backends' states. It returns
once the new binary serves. If that fails, the old one goes on serving.
Otherwise it keeps its open streams until they end, up to node.handoverTimeout.`,
		Args: func(cmd *cobra.Command, args []string) error {
			if request.Timeout <= 0 {
				return errors.New("--timeout must be more than zero, such as 1m")
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: withClient(func(cmd *cobra.Command, client *admin.Client) error {
			done, err := client.Handover(cmd.Context(), request)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s serves as process %d; process %d is finishing its requests\n", done.Binary, done.To, done.From)
			return nil
		}),
	}
	cmd.Flags().DurationVar(&request.Timeout, "timeout", admin.HandoverTimeout, "how long the new binary may take")
	return cmd
}
