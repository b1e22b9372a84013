package main

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/hongbao-ledger/hongbao/eventstore"
)

// version is set by the linker in a release. Other builds use the module version that Go derives from git.
var version string

type buildInfo struct {
	Version  string `json:"version"`
	Schema   int64  `json:"schema_version"`
	Go       string `json:"go_version"`
	Platform string `json:"platform"`
}

func getBuildInfo() buildInfo {
	moduleVersion := ""
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		moduleVersion = strings.TrimPrefix(info.Main.Version, "v")
	}
	return buildInfo{cmp.Or(version, moduleVersion, "devel"), eventstore.GetSchemaVersion(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print this build's version, and the schema version that it migrates to", Args: cobra.NoArgs}
	var printer reportPrinter
	printer.addFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		info := getBuildInfo()
		return printer.printReportf(info, "hongbao %s (schema %d, %s, %s)", info.Version, info.Schema, info.Go, info.Platform)
	}
	return cmd
}
