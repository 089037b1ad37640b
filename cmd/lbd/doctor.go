package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/lbd/lbd/internal/admin"
	"github.com/lbd/lbd/internal/doctor"
	"github.com/lbd/lbd/internal/kube"
)

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check this host and the backends against the config file, and print a fix for each problem",
		Long: `Check this host and the backends against the config file, and print a fix for each problem.

It changes nothing, and works whether or not lbd is running. Without root it says
what it could not check. The exit status is 1 for a problem, and 0 for warnings alone.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			kube.RouteLogs(slog.New(slog.DiscardHandler))
			report := doctor.Run(cmd.Context(), configFile(cmd))
			report.Print(cmd.OutOrStdout(), takesColour(cmd.OutOrStdout()))
			if !report.Healthy() {
				return errors.New(report.Summary())
			}
			fmt.Fprintln(cmd.OutOrStdout(), report.Summary())
			return nil
		},
	}
}

func takesColour(w io.Writer) bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && admin.IsTerminal(w)
}
