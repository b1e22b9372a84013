package chaos

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
)

// The checks.
const (
	checkExactlyOnce          = "each acknowledged command is executed exactly once"
	checkOversell             = "no oversell"
	checkMoney                = "money is conserved"
	checkBank                 = "bank transfers match the responses"
	checkDurability           = "nothing depends on an unreplicated commit"
	checkRecovery             = "only lost history causes a recovery hold"
	checkSettings             = "a mismatched node does not start"
	checkSagas                = "every saga completes"
	checkReadModels           = "read models equal the log"
	checkReads                = "reads reflect acknowledged commands"
	checkCursors              = "read model cursors are monotonic"
	checkLinearizable         = "the history is linearizable"
	checkExternalServices     = "external services match the log"
	checkAvailability         = "the service stays available or recovers"
	checkKafka                = "Kafka delivery resumes"
	checkNodes                = "no crash, panic or constraint violation"
	checkVerificationCommands = "audit verify and replay --check"
)

var checks = []string{
	checkExactlyOnce, checkOversell, checkMoney, checkBank, checkDurability, checkRecovery, checkSettings,
	checkSagas, checkReadModels, checkReads, checkCursors,
	checkLinearizable, checkExternalServices, checkAvailability, checkKafka, checkNodes, checkVerificationCommands,
}

// maxExampleCount is how many violations of one check are printed.
const maxExampleCount = 3

// A Report holds a run's counters and violations.
type Report struct {
	Options Options        `json:"options"`
	Faults  map[string]int `json:"faults"`
	// Requests counts every HTTP request of the workload, and UnknownOutcomes those without a definite response.
	Requests        int `json:"requests"`
	UnknownOutcomes int `json:"unknown_outcomes"`
	// Acknowledged counts commands by kind, each once however often it was repeated.
	Acknowledged map[string]int `json:"acknowledged"`
	Rejections   map[string]int `json:"rejections"`
	Events       map[string]int `json:"events"`
	// Paid counts paid claims by the kind of their packet.
	Paid map[string]int `json:"paid"`
	// Transfers counts the bank's transfers by status.
	Transfers map[string]int `json:"transfers"`
	// LostEvents counts the events that lossy faults removed, and RepeatedRequests the commands among them.
	LostEvents       int `json:"lost_events"`
	RepeatedRequests int `json:"repeated_requests"`
	// Violations has an entry for each check that failed.
	Violations map[string]*Violations `json:"violations"`
	// LogDirectory is the directory that was kept because a check failed.
	LogDirectory string `json:"logs,omitzero"`

	mu sync.Mutex
}

// Violations are those of one check.
type Violations struct {
	Count    int      `json:"count"`
	Examples []string `json:"examples"`
}

func newReport(o Options) *Report {
	return &Report{
		Options: o, Faults: map[string]int{}, Acknowledged: map[string]int{}, Rejections: map[string]int{},
		Events: map[string]int{}, Paid: map[string]int{}, Transfers: map[string]int{}, Violations: map[string]*Violations{},
	}
}

func (r *Report) recordViolation(check, format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Violations[check] == nil {
		r.Violations[check] = &Violations{}
	}
	v := r.Violations[check]
	if v.Count++; v.Count <= maxExampleCount {
		v.Examples = append(v.Examples, fmt.Sprintf(format, args...))
	}
}

func (r *Report) hasFailed(check string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.Violations[check] != nil
}

// Passed reports that no check failed.
func (r *Report) Passed() bool { return len(r.Violations) == 0 }

func (r *Report) String() string {
	var b strings.Builder
	o := r.Options
	fmt.Fprintf(&b, "seed %d, nodes %d, databases %d, Redis Cluster %t\n", o.Seed, o.Nodes, o.Databases, o.RedisCluster)
	fmt.Fprintf(&b, "%d requests, %d with an unknown outcome\n", r.Requests, r.UnknownOutcomes)
	writeCounts(&b, "faults", r.Faults)
	writeCounts(&b, "acknowledged commands", r.Acknowledged)
	writeCounts(&b, "rejections", r.Rejections)
	writeCounts(&b, "paid claims", r.Paid)
	writeCounts(&b, "bank transfers", r.Transfers)
	writeCounts(&b, "events", r.Events)
	fmt.Fprintf(&b, "%d events lost, %d lost requests repeated\n", r.LostEvents, r.RepeatedRequests)
	for _, check := range checks {
		v := r.Violations[check]
		if v == nil {
			fmt.Fprintf(&b, "ok    %s\n", check)
			continue
		}
		fmt.Fprintf(&b, "FAIL  %s (%d)\n        %s\n", check, v.Count, strings.Join(v.Examples, "\n        "))
	}
	if r.LogDirectory != "" {
		fmt.Fprintf(&b, "Logs are in %s\n", r.LogDirectory)
	}
	return b.String()
}

func writeCounts(b *strings.Builder, label string, counts map[string]int) {
	total, parts := 0, []string{}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		total, parts = total+counts[name], append(parts, fmt.Sprint(name, " ", counts[name]))
	}
	fmt.Fprintf(b, "%d %s: %s\n", total, label, strings.Join(parts, ", "))
}
