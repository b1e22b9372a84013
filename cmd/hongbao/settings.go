package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/hongbao-ledger/hongbao/devtools/devstack"
	"github.com/hongbao-ledger/hongbao/internal/yamlfile"
)

func formatVariableName(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// loadSettings gives each flag that was not on the command line its value from the first of: the
// environment, the config file, and the env file of the stack in --data.
func loadSettings(cmd *cobra.Command) error {
	if !usesSettings(cmd) {
		return nil
	}
	if err := checkVariables(cmd.Root(), os.Environ()); err != nil {
		return err
	}
	flags := cmd.Flags()
	newVariableSource := func(getVariable func(string) string) func(string) []string {
		return func(name string) []string {
			if value := getVariable(formatVariableName(name)); value != "" {
				return []string{value}
			}
			return nil
		}
	}
	if err := fillUnsetFlags(flags, "the environment", newVariableSource(os.Getenv)); err != nil {
		return err
	}
	if path, _ := flags.GetString("config"); path != "" {
		config, err := readConfig(cmd.Root(), path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := fillUnsetFlags(flags, path, func(name string) []string { return config[name] }); err != nil {
			return err
		}
	}
	dir, _ := flags.GetString("data")
	if dir == "" || cmd.Name() == "dev" {
		return nil
	}
	env, err := devstack.ReadEnv(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s contains no dev stack: start one with hongbao dev --data %s", dir, dir)
	} else if err != nil {
		return err
	}
	return fillUnsetFlags(flags, dir, newVariableSource(func(name string) string { return env[name] }))
}

// usesSettings is false for the commands that must work while the settings are invalid or unreadable.
func usesSettings(cmd *cobra.Command) bool {
	path := strings.Fields(cmd.CommandPath())
	return len(path) > 1 && !slices.Contains([]string{"help", "version", "completion", cobra.ShellCompRequestCmd}, path[1])
}

// fillUnsetFlags sets each unset flag for which getValues does not return nil. source labels the errors.
func fillUnsetFlags(flags *pflag.FlagSet, source string, getValues func(name string) []string) (err error) {
	flags.VisitAll(func(f *pflag.Flag) {
		if given := getValues(f.Name); !f.Changed && given != nil {
			if setErr := setFlag(flags, f, given); setErr != nil {
				err = errors.Join(err, fmt.Errorf("in %s: %w", source, setErr))
			}
		}
	})
	return err
}

var leadingZeroPattern = regexp.MustCompile(`^[+-]?0\d`)

func setFlag(flags *pflag.FlagSet, f *pflag.Flag, values []string) error {
	list, isList := f.Value.(pflag.SliceValue)
	switch {
	case isList && len(values) == 0:
		f.Changed = true
		return list.Replace(nil)
	case !isList && len(values) != 1:
		return fmt.Errorf("%s takes one value, not a list", f.Name)
	case strings.HasPrefix(f.Value.Type(), "int") && leadingZeroPattern.MatchString(values[0]): // YAML would read the value as octal.
		return fmt.Errorf("write %s without a leading zero", f.Name)
	}
	for _, value := range values {
		if err := flags.Set(f.Name, value); err != nil {
			return err
		}
	}
	return nil
}

// readConfig reads a YAML mapping from flag names to a value or a list. One file serves every
// command, so a key is rejected only if no command has that flag.
func readConfig(root *cobra.Command, path string) (map[string][]string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	document, err := yamlfile.Parse(text)
	if err != nil || document == nil {
		return nil, err
	}
	if document.Kind != yaml.MappingNode { // The YAML library's error would quote the text, which may be a secret.
		return nil, fmt.Errorf("line %d: write each setting as name: value", document.Line)
	}
	var nodes map[string]yaml.Node
	if err := document.Decode(&nodes); err != nil {
		return nil, err
	}
	config := map[string][]string{}
	for key, node := range nodes {
		name := strings.ReplaceAll(strings.ToLower(key), "_", "-")
		if node.Alias != nil {
			node = *node.Alias
		}
		values := []string{node.Value}
		switch {
		case !hasFlag(root, name):
			return nil, fmt.Errorf("line %d: %q is not a setting", node.Line, key)
		case config[name] != nil:
			return nil, fmt.Errorf("line %d: %s is set twice", node.Line, name)
		case node.Tag == "!!null":
			continue
		case node.Kind != yaml.ScalarNode && node.Decode(&values) != nil:
			return nil, fmt.Errorf("line %d: %s must be a value or a list of values", node.Line, key)
		}
		config[name] = values
	}
	return config, nil
}

// A decimalValue is an integer flag in base 10. pflag alone would parse a fee of 060 as octal, which is 48.
type decimalValue struct{ pflag.Value }

func (d decimalValue) Set(text string) error {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return errors.New("it must be an integer")
	}
	return d.Value.Set(strconv.FormatInt(n, 10))
}

func useDecimalIntegers(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if kind := f.Value.Type(); kind == "int" || kind == "int64" {
			f.Value = decimalValue{f.Value}
		}
	})
	for _, subcommand := range cmd.Commands() {
		useDecimalIntegers(subcommand)
	}
}

// A positiveValue is a number or duration flag that rejects 0, which the node would replace by its default.
type positiveValue struct{ pflag.Value }

func (p positiveValue) Set(text string) error {
	if err := p.Value.Set(text); err != nil {
		return err
	}
	if !isPositive(p.String()) {
		return errors.New("it must be more than 0")
	}
	return nil
}

func isPositive(value string) bool {
	return value != "0" && value != "0s" && !strings.HasPrefix(value, "-")
}

// requirePositiveValues rejects values of 0 or less for every number and duration flag with a positive default,
// except the flag exemptName.
func requirePositiveValues(flags *pflag.FlagSet, exemptName string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if slices.Contains([]string{"int", "int64", "float64", "duration"}, f.Value.Type()) && isPositive(f.DefValue) && f.Name != exemptName {
			f.Value = positiveValue{f.Value}
		}
	})
}

// rejectEmptyFlags fails if a named flag is set to an empty value. Otherwise an unset shell variable would have
// the same effect as an omitted flag.
func rejectEmptyFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if f := cmd.Flags().Lookup(name); f != nil && f.Changed && (f.Value.String() == "" || f.Value.String() == "[]") {
			return newUsageErrorf("--%s is empty", name)
		}
	}
	return nil
}

func hasFlag(cmd *cobra.Command, name string) bool {
	return cmd.LocalFlags().Lookup(name) != nil || slices.ContainsFunc(cmd.Commands(), func(subcommand *cobra.Command) bool { return hasFlag(subcommand, name) })
}
