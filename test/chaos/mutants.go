package chaos

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A mutant is the product with one safeguard removed. It is built through an overlay, so the product has no
// switch for it.
type mutant struct {
	name   string
	faults string // the faults that exercise the safeguard
	// expectedCheck must fail on the mutant. Other checks may fail too.
	expectedCheck string
	edits         []edit
}

// An edit replaces text that a file has exactly once. The path is from the module's root.
type edit struct{ path, old, new string }

var (
	noHeadCheck = []edit{
		{"commands/cache.go", "invalidated = c.heads[shard] != head", "invalidated = false"},
		{"commands/catch_up.go", "if len(after) > 0 {", "if false {"},
	}
	noKeyCheck      = []edit{{"commands/idempotency.go", "t.findRecordedKey(); recorded != nil {", "t.findRecordedKey(); false {"}}
	noDuplicateSkip = []edit{{"bus/follower.go", "if isKnown && appliedCount >= 0",
		"if isKnown && appliedCount > 0 { batch.Events = append(batch.Events, events...); cursor = batch.To() } else if isKnown && appliedCount >= 0"}}

	// The table keeps an index, which does not reject duplicates.
	noUniquePointers = []edit{{"eventstore/migrations/00012_segments.sql",
		"PRIMARY KEY (name, ordinal)\n);", "CHECK (true)\n);\nCREATE INDEX ON event_pointers (name, ordinal);"}}
	// A duplicate record would move the cursor backwards, and the later events would be applied again. These
	// edits keep the cursor unchanged, and remove the script's duplicate check, which would then apply.
	noCursorRegression = []edit{
		{"bus/consumer.go", "func (r *EventBatch) To() eventstore.Cursor {",
			"func (r *EventBatch) To() eventstore.Cursor { if r.Events[len(r.Events)-1].Position < r.From.Position { return r.From };"},
		{"projections/apply.lua", "if at == ARGV[2] then", "if false then"},
	}
)

var (
	noConfirmation       = []edit{{"eventstore/commit_confirmation.go", "current_setting('synchronous_standby_names') <> '' AND", "false AND"}}
	noCancelledWaitCheck = []edit{{"eventstore/commit_confirmation.go", `notice.File == "syncrep.c"`, "false"}}
	noStoredRejections   = []edit{{"commands/idempotency.go", "case rejection == nil, ", "case true, "}}
	// The transfer number depends on the epoch, so a request that is repeated after a restore gets another.
	noStableTransferNumber = []edit{
		{"commands/lookups.go", "store.LedgerID()", "uuid.UUID{byte(store.Epoch() >> 32)}"},
		{"domain/withdrawal.go", "WithdrawalLost{id,", "WithdrawalLost{lost.ID,"},
	}
	noReservation  = []edit{{"domain/account.go", "wallet.Available-wallet.Reserved", "wallet.Available"}}
	noRecoveryHold = []edit{
		{"eventstore/append.go", "return a.hold.findShard(shard) >= 0", "return false"},
		{"eventstore/recovery_hold.go", "return ErrHeld", "return nil"},
	}
)

var mutants = []mutant{
	{"head-check", "node-pause$|postgres-delay", checkNodes, noHeadCheck},
	{"head-check-and-indexes", "node-pause$|postgres-delay", checkLinearizable, slices.Concat(noHeadCheck, noUniquePointers)},
	{"key-check", "lose-commit-reply", checkNodes, noKeyCheck},
	{"key-check-and-indexes", "lose-commit-reply", checkExactlyOnce, slices.Concat(noKeyCheck, noUniquePointers)},
	{"duplicate-skip", "repeat-records", checkCursors, noDuplicateSkip},
	{"duplicate-skip-and-script", "repeat-records", checkReadModels, slices.Concat(noDuplicateSkip, noCursorRegression)},
	{"durability-confirmation", "standby-loss", checkDurability, noConfirmation},
	{"cancelled-wait", "standby-loss", checkDurability, noCancelledWaitCheck},
	{"recovery-hold", "failover-async", checkRecovery, noRecoveryHold},
	{"derived-transfer-number", "failover-async", checkBank, noStableTransferNumber},
	{"lost-withdrawal-reservation", "failover-async", checkBank, noReservation},
	{"stored-rejection", "stale-requests", checkBank, noStoredRejections},
}

// applyEdits returns the mutant's version of each file that it changes.
func (m mutant) applyEdits(root string) (map[string]string, error) {
	texts := map[string]string{}
	for _, e := range m.edits {
		path := filepath.Join(root, e.path)
		if texts[path] == "" {
			text, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			texts[path] = string(text)
		}
		if n := strings.Count(texts[path], e.old); n != 1 {
			return nil, fmt.Errorf("mutant %s: %s has %q %d times, not once", m.name, e.path, e.old, n)
		}
		texts[path] = strings.Replace(texts[path], e.old, e.new, 1)
	}
	return texts, nil
}

// buildBinary builds the mutant's binary in directory, from the module in the working directory.
func (m mutant) buildBinary(ctx context.Context, directory string) (binary string, err error) {
	texts, err := m.applyEdits(".")
	if err != nil {
		return "", err
	}
	replace := map[string]string{}
	for path, text := range texts {
		replace[path] = filepath.Join(directory, strings.ReplaceAll(path, "/", "_"))
		if err := os.WriteFile(replace[path], []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	overlay, binary := filepath.Join(directory, "overlay.json"), filepath.Join(directory, "hongbao")
	text, err := json.Marshal(object{"Replace": replace})
	if err == nil {
		err = os.WriteFile(overlay, text, 0o600)
	}
	if err != nil {
		return "", err
	}
	if output, err := exec.CommandContext(ctx, "go", "build", "-overlay", overlay, "-o", binary, "./cmd/hongbao").CombinedOutput(); err != nil {
		return "", fmt.Errorf("build mutant %s: %w\n%s", m.name, err, output)
	}
	return binary, nil
}
