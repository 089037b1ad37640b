package main

import (
	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/admin"
)

func undrainCommand() *cobra.Command {
	var request admin.DrainRequest
	cmd := &cobra.Command{
		Use:   "undrain POOL/BACKEND",
		Short: "Withdraw a drain request",
		Long:  `Withdraw a drain request. The backend takes new work again unless something else objects.`,
		Args:  backendArgument(&request),
		RunE: withClient(func(cmd *cobra.Command, client *admin.Client) error {
			return printer(cmd, false).Undrain(cmd.Context(), client, request)
		}),
	}
	cmd.Flags().BoolVar(&request.Cluster, "cluster", false, "withdraw the Lease that every node obeys")
	return cmd
}
