package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/config"
)

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Validate the config file; needs no privileges",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if _, err := config.Load(configFile(cmd)); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), configFile(cmd)+": ok")
			return nil
		},
	}
}
