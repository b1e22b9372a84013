package eventstore

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

const (
	// ControlShard holds the events that govern the whole ledger: settings, rules, API keys and recoveries.
	ControlShard = 0
	// SettingsStream holds each version of the ledger settings.
	SettingsStream = "ledger/settings"
	// RulesActor is the actor of the operator events that record the rules, and of no others.
	RulesActor = "rules"
)

// A Configuration is the settings and rules that the ledger last recorded.
type Configuration struct {
	Epoch int64 `json:"epoch"`
	// SettingsVersion is the version of SettingsStream. It is 0 until settings are recorded.
	SettingsVersion int64           `json:"settings_version"`
	Settings        domain.Settings `json:"settings"`
	// OperatorVersion is the version of ControlShard's operator stream, which includes the changes of rules.
	OperatorVersion int64 `json:"operator_version"`
	// Rules is a YAML document. It is empty until rules are recorded.
	Rules string `json:"rules"`
}

var selectLastRulesSQL = selectLocatedSegments(`SELECT location FROM event_pointers WHERE name = $1 AND ordinal > $2 ORDER BY ordinal DESC LIMIT 1`)

// LoadConfiguration reads the configuration from the log. previous, which may be the zero value,
// saves searching the operator events that an earlier call has seen.
func (s *Store) LoadConfiguration(ctx context.Context, previous Configuration) (Configuration, error) {
	current := Configuration{Epoch: s.Epoch()}
	if previous.Epoch == current.Epoch {
		current.OperatorVersion, current.Rules = previous.OperatorVersion, previous.Rules
	}
	operatorStream := FormatOperatorStream(ControlShard)
	load := Load{Last: []string{SettingsStream, operatorStream}}
	err := s.GetShardDatabase(ControlShard).readConfirmed(ctx, []int{ControlShard}, func(batch *pgx.Batch) {
		load.queueReads(batch)
		batch.Queue(selectLastRulesSQL, rulesList.hashOwner(operatorStream), current.OperatorVersion).Query(func(rows pgx.Rows) error {
			return forEachEvent(rows, func(e *Event) bool { return e.Stream == operatorStream && e.Actor == RulesActor }, func(e *Event) error {
				action, err := DecodePayloadAs[domain.OperatorActed](e)
				current.Rules = action.Details
				return err
			})
		})
	})
	if err != nil {
		return previous, err
	}
	if last := load.LastByStream[operatorStream]; last != nil {
		current.OperatorVersion = last.Version
	}
	if last := load.LastByStream[SettingsStream]; last != nil {
		changed, err := DecodePayloadAs[domain.SettingsChanged](last)
		if err != nil {
			return previous, err
		}
		current.SettingsVersion, current.Settings = last.Version, changed.Settings
	}
	return current, nil
}

// SaveConfigurationCopies stores configuration in each database that has an older copy or none.
func (s *Store) SaveConfigurationCopies(ctx context.Context, configuration Configuration) error {
	if len(s.databases) == 1 {
		return nil
	}
	return s.ForEachDatabase(func(db *Database) error {
		_, err := db.pool.Exec(ctx, `UPDATE ledger SET configuration_copy = $1 WHERE configuration_copy IS NULL
			OR (configuration_copy -> 'epoch', configuration_copy -> 'settings_version', configuration_copy -> 'operator_version')
				< ($1::jsonb -> 'epoch', $1::jsonb -> 'settings_version', $1::jsonb -> 'operator_version')`, &configuration)
		return err
	})
}

// LoadConfigurationCopy returns the latest copy that has settings, for use while ControlShard cannot be read.
func (s *Store) LoadConfigurationCopy(ctx context.Context) (latest Configuration, err error) {
	var mutex sync.Mutex
	err = s.ForEachDatabase(func(db *Database) error {
		var stored *Configuration
		if err := db.pool.QueryRow(ctx, `SELECT configuration_copy FROM ledger`).Scan(&stored); err != nil || stored == nil {
			return err
		}
		mutex.Lock()
		defer mutex.Unlock()
		if stored.SettingsVersion+stored.OperatorVersion > latest.SettingsVersion+latest.OperatorVersion {
			latest = *stored
		}
		return nil
	})
	if latest.SettingsVersion == 0 {
		return latest, errors.Join(err, errors.New("no reachable database has a copy of the ledger settings"))
	}
	return latest, nil
}
