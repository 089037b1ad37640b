package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/admin"
)

func rebalanceCommand() *cobra.Command {
	var request admin.RebalanceRequest
	cmd := &cobra.Command{
		Use:   "rebalance SERVICE",
		Short: "Even a service's load now, with the fewest moves",
		Long: `Bring a service's skew to 1.1 with the fewest moves, and report on it.

At L7, connections get GOAWAY and watches end after a complete event, so no request
fails. At L4 only a reset moves a client, and only --reset allows that. It takes
the quietest connections first. Under balance: least-load it resets none while
the load is even, and otherwise takes busy and quiet ones alike.`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("name one service; `lbd status` shows them")
			}
			request.Service = args[0]
			return nil
		},
		RunE: withClient(func(cmd *cobra.Command, client *admin.Client) error {
			report, err := client.Rebalance(cmd.Context(), request)
			if err != nil {
				return err
			}
			_, err = fmt.Fprint(cmd.OutOrStdout(), report.Text())
			return err
		}),
	}
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "say what would move, and move nothing")
	cmd.Flags().BoolVar(&request.Reset, "reset", false, "reset L4 connections, which fails the requests open on them")
	return cmd
}
