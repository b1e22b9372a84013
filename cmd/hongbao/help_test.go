package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

var helpFlagPattern = regexp.MustCompile(`(?m)^  (?:-\w,|   ) --([a-z-]+)`)

// runHelp runs "hongbao NAME --help" in this process, and returns the command and its standard output.
func runHelp(t *testing.T, name string) (*cobra.Command, string) {
	t.Helper()
	var help strings.Builder
	root := newRootCommand()
	root.SetOut(&help)
	root.SetArgs([]string{name, "--help"})
	cmd, err := root.ExecuteC()
	require.NoError(t, err)
	return cmd, help.String()
}

func getHelpSection(t *testing.T, help, heading string) string {
	t.Helper()
	_, rest, found := strings.Cut(help, "\n"+heading+":\n")
	require.True(t, found, "the help has no section %q", heading)
	return regexp.MustCompile(`\n\n\S`).Split(rest, 2)[0]
}

func listHelpFlags(help string) (names []string) {
	for _, match := range helpFlagPattern.FindAllStringSubmatch(help, -1) {
		names = append(names, match[1])
	}
	return names
}

func TestHelp_ListsEachFlagOnceUnderAHeading(t *testing.T) {
	for _, name := range []string{"serve", "dev"} {
		cmd, help := runHelp(t, name)
		var expected []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { expected = append(expected, flag.Name) })
		require.ElementsMatch(t, expected, listHelpFlags(help), name)
		require.NotContains(t, help, ungroupedHeading, "add the new flag of %s to nodeFlagGroups", name)
	}
}

func TestHelp_GroupsNameOnlyExistingFlags(t *testing.T) {
	_, help := runHelp(t, "serve")
	for _, group := range nodeFlagGroups {
		require.Equal(t, group.flagNames, listHelpFlags(getHelpSection(t, help, group.heading)))
	}
}

func TestHelp_ListsUngroupedFlags(t *testing.T) {
	cmd := &cobra.Command{Use: "example"}
	cmd.Flags().Bool("ungrouped", false, "")
	require.Equal(t, []string{"ungrouped"}, listHelpFlags(getHelpSection(t, formatGroupedUsage(cmd, nodeFlagGroups), ungroupedHeading)))
}

func TestHelp_ServeMarksRequiredFlagsAndUsesThemInItsExample(t *testing.T) {
	_, help := runHelp(t, "serve")
	section := getHelpSection(t, help, "Required flags")
	require.Equal(t, []string{"postgres-url", "redis-url", "kafka-brokers"}, listHelpFlags(section))
	for line := range strings.Lines(section) {
		require.Contains(t, line, "(required")
	}
	for _, name := range listHelpFlags(section) {
		require.Contains(t, getHelpSection(t, help, "Examples"), "--"+name+" ")
	}
}

func TestHelp_DevExplainsItsPorts(t *testing.T) {
	_, help := runHelp(t, "dev")
	require.NotContains(t, help, "Required flags")
	require.Contains(t, help, "Port 0 selects a free port")
	require.Regexp(t, `--listen 127\.0\.0\.1:\d+ --admin-listen 127\.0\.0\.1:\d+`, getHelpSection(t, help, "Examples"))
}

func TestHelp_ExamplesParse(t *testing.T) {
	for _, name := range []string{"serve", "dev"} {
		cmd, _ := runHelp(t, name)
		examples := regexp.MustCompile(`(?m)^  hongbao (.*)`).FindAllStringSubmatch(strings.ReplaceAll(cmd.Example, "\\\n", ""), -1)
		require.NotEmpty(t, examples, name)
		for _, example := range examples {
			target, args, err := newRootCommand().Find(strings.Fields(example[1]))
			require.NoError(t, err, example[0])
			require.NoError(t, target.ParseFlags(args), example[0])
			require.NoError(t, target.ValidateArgs(target.Flags().Args()), example[0])
		}
	}
}
