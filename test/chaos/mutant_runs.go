package chaos

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// A MutantResult is the outcome of one run: on a mutant, or on the unmodified source as a control.
type MutantResult struct {
	Name string `json:"name"`
	// ExpectedCheck must fail. It is empty for a control, in which no check may fail.
	ExpectedCheck string                 `json:"expected_check,omitzero"`
	Violations    map[string]*Violations `json:"violations"`
	// LogDirectory is the directory that was kept because the outcome was not the expected one.
	LogDirectory string `json:"logs,omitzero"`
}

// Passed reports that the run had the expected outcome.
func (r MutantResult) Passed() bool {
	if r.ExpectedCheck == "" {
		return len(r.Violations) == 0
	}
	return r.Violations[r.ExpectedCheck] != nil
}

// MutantResults are in the order of their runs.
type MutantResults []MutantResult

// RunMutants makes a run on each mutant whose name matches the regular expression namePattern. Each
// set of faults first gets a control run, with the same options and an unmodified build.
func RunMutants(ctx context.Context, o Options, namePattern string) (MutantResults, error) {
	selected, err := selectMutants(namePattern)
	if err != nil {
		return nil, err
	}
	var results MutantResults
	for _, m := range selected {
		result, err := m.runChaos(ctx, o)
		if err != nil {
			return nil, fmt.Errorf("mutant %s: %w", m.name, err)
		}
		results = append(results, result)
	}
	return results, nil
}

// selectMutants returns the matching mutants, with a control before the first use of each set of faults.
func selectMutants(namePattern string) ([]mutant, error) {
	pattern, err := regexp.Compile(namePattern)
	if err != nil {
		return nil, err
	}
	var selected []mutant
	for _, m := range mutants {
		if !pattern.MatchString(m.name) {
			continue
		}
		if !slices.ContainsFunc(selected, func(other mutant) bool { return other.faults == m.faults }) {
			selected = append(selected, mutant{name: "control for " + m.faults, faults: m.faults})
		}
		selected = append(selected, m)
	}
	if len(selected) == 0 {
		return nil, fmt.Errorf("no mutant matches %q", namePattern)
	}
	return selected, nil
}

func (m mutant) runChaos(ctx context.Context, o Options) (MutantResult, error) {
	buildDirectory, err := os.MkdirTemp("", "hongbao-mutant-")
	if err != nil {
		return MutantResult{}, err
	}
	defer func() { _ = os.RemoveAll(buildDirectory) }()
	o.Only, o.stopOnCheck = m.faults, m.expectedCheck
	if o.Binary, err = m.buildBinary(ctx, buildDirectory); err != nil {
		return MutantResult{}, err
	}
	report, err := Run(ctx, o)
	if err != nil {
		return MutantResult{}, err
	}
	result := MutantResult{Name: m.name, ExpectedCheck: m.expectedCheck, Violations: report.Violations}
	if result.Passed() {
		return result, os.RemoveAll(report.LogDirectory)
	}
	result.LogDirectory = report.LogDirectory
	return result, nil
}

// Passed reports that every control passed, and that every mutant failed its expected check.
func (results MutantResults) Passed() bool {
	return !slices.ContainsFunc(results, func(r MutantResult) bool { return !r.Passed() })
}

func (results MutantResults) String() string {
	var b strings.Builder
	for _, r := range results {
		verdict, expectation := "ok", "no check fails"
		if !r.Passed() {
			verdict = "FAIL"
		}
		if r.ExpectedCheck != "" {
			expectation = fmt.Sprintf("%q fails", r.ExpectedCheck)
		}
		fmt.Fprintf(&b, "%-4s  %s: expected that %s\n", verdict, r.Name, expectation)
		for _, check := range checks {
			if v := r.Violations[check]; v != nil {
				fmt.Fprintf(&b, "        %s (%d): %.300s\n", check, v.Count, v.Examples[0])
			}
		}
		if r.LogDirectory != "" {
			fmt.Fprintf(&b, "        Logs are in %s\n", r.LogDirectory)
		}
	}
	return b.String()
}
