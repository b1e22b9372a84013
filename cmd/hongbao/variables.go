package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const variablePrefix = "HONGBAO_"

// reservedVariable matches names that are not settings: the variables of the tests, and those that
// Kubernetes defines for each Service whose name starts with "hongbao".
var reservedVariable = regexp.MustCompile(`^HONGBAO_TEST_|_SERVICE_(HOST|PORT(_\w+)?)$|_PORT(_\d+_(TCP|UDP|SCTP)(_(PROTO|PORT|ADDR))?)?$`)

// checkVariables rejects each non-empty HONGBAO_* variable in environ whose name is a probable
// misspelling of a setting. Other unknown names are allowed, because deployment scripts define their own.
func checkVariables(root *cobra.Command, environ []string) error {
	settings := listVariables(root)
	var errs []error
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		upperName := strings.ToUpper(name)
		if value == "" || !strings.HasPrefix(upperName, variablePrefix) || slices.Contains(settings, name) || reservedVariable.MatchString(name) {
			continue
		}
		nearest := slices.MinFunc(settings, func(a, b string) int {
			return computeEditDistance(upperName, a) - computeEditDistance(upperName, b)
		})
		if computeEditDistance(upperName, nearest) <= getMaxEditDistance(nearest) {
			errs = append(errs, fmt.Errorf("unknown environment variable %s: did you mean %s?", name, nearest))
		}
	}
	return errors.Join(errs...)
}

// getMaxEditDistance is smaller for short names, which unrelated names resemble more often.
func getMaxEditDistance(variable string) int {
	if len(variable)-len(variablePrefix) < 8 {
		return 1
	}
	return 2
}

// listVariables returns the variable of every flag of cmd and its subcommands.
func listVariables(cmd *cobra.Command) (names []string) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { names = append(names, formatVariableName(f.Name)) })
	for _, sub := range cmd.Commands() {
		names = append(names, listVariables(sub)...)
	}
	return names
}

// computeEditDistance counts the insertions, deletions, substitutions and transpositions of
// adjacent bytes that turn a into b (the optimal string alignment distance).
func computeEditDistance(a, b string) int {
	distance := make([][]int, len(a)+1)
	for i := range distance {
		distance[i] = make([]int, len(b)+1)
		for j := range distance[i] {
			switch {
			case i == 0 || j == 0:
				distance[i][j] = i + j
			case a[i-1] == b[j-1]:
				distance[i][j] = distance[i-1][j-1]
			default:
				distance[i][j] = 1 + min(distance[i-1][j], distance[i][j-1], distance[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					distance[i][j] = min(distance[i][j], 1+distance[i-2][j-2])
				}
			}
		}
	}
	return distance[len(a)][len(b)]
}
