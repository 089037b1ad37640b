package main

import (
	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/config"
	"github.com/lbd/lbd/internal/state"
)

func detachCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "detach",
		Short: "Remove all that a stopped lbd left in the kernel",
		Long: `Remove the programs, maps and addresses that a stopped lbd left in the kernel.
This ends the connections that the kernel was still forwarding.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			dirs, err := config.LoadDirs(configFile(cmd))
			if err != nil {
				return err
			}
			return state.Detach(dirs)
		},
	}
}
