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
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := adminClient(cmd)
			if err != nil {
				return err
			}
			return printer(cmd, false).Undrain(cmd.Context(), client, request)
		},
	}
	cmd.Flags().BoolVar(&request.Cluster, "cluster", false, "withdraw the Lease that every node obeys")
	return cmd
}
