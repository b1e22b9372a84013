package eventstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/hongbao-ledger/hongbao/domain"
)

const noShards = "none"

// ParseShardMap parses entries such as "0-15,40=URL" and "none=URL", which white space may also separate. The
// database at defaultURL, if given, comes first and has the shards that no entry lists. An error never quotes an
// entry, because a URL may contain a password.
func ParseShardMap(defaultURL string, entries []string) ([]Placement, error) {
	var placements []Placement
	var listedShards []int
	for i, entry := range strings.Fields(strings.Join(entries, " ")) {
		list, url, _ := strings.Cut(entry, "=")
		shards, ok := parseShards(list)
		if !ok || url == "" {
			return nil, fmt.Errorf("shard map: entry %d must be like 0-15,40=URL or none=URL, with shards from 0 to %d", i+1, domain.Shards-1)
		}
		placements = append(placements, Placement{url, shards})
		listedShards = append(listedShards, shards...)
	}
	if defaultURL == "" {
		return placements, nil
	}
	first := NewSingleDatabaseMap(defaultURL)
	first[0].Shards = slices.DeleteFunc(first[0].Shards, func(shard int) bool { return slices.Contains(listedShards, shard) })
	return append(first, placements...), nil
}

func parseShards(list string) (shards []int, ok bool) {
	if list == noShards {
		return nil, true
	}
	for span := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.Atoi(from)
		last, errLast := strconv.Atoi(to)
		if errFirst != nil || errLast != nil || first > last || last >= domain.Shards {
			return nil, false
		}
		for shard := first; shard <= last; shard++ {
			shards = append(shards, shard)
		}
	}
	return shards, true
}

// FormatShards writes sorted shards as a shard map does.
func FormatShards(shards []int) string {
	if len(shards) == 0 {
		return noShards
	}
	var spans []string
	for first, i := 0, 0; i < len(shards); i++ {
		if i+1 < len(shards) && shards[i+1] == shards[i]+1 {
			continue
		}
		span := strconv.Itoa(shards[first])
		if i > first {
			span += "-" + strconv.Itoa(shards[i])
		}
		spans = append(spans, span)
		first = i + 1
	}
	return strings.Join(spans, ",")
}

// A shardOwnership is one database's record of its identity and its shards.
type shardOwnership struct {
	ledger, id               uuid.UUID
	ownedShards, movedShards []int
	moveTargets              map[int]uuid.UUID // unfinished moves, with their targets
	isDown                   bool              // the other fields are unknown
}

func (db *Database) readOwnership(ctx context.Context) (ownership shardOwnership, err error) {
	var importing, isOutdated bool
	err = db.pool.QueryRow(ctx, `SELECT id, database_id, importing, array(SELECT shard FROM heads ORDER BY shard), array(SELECT shard FROM outgoing_shard_moves),
		(SELECT jsonb_object_agg(shard, target) FROM outgoing_shard_moves WHERE NOT finished),
		`+isConvertingSQL+` OR to_regclass('segments') IS NULL FROM ledger`).
		Scan(&ownership.ledger, &ownership.id, &importing, &ownership.ownedShards, &ownership.movedShards, &ownership.moveTargets, &isOutdated)
	switch code := getSQLState(err); {
	case errors.Is(err, pgx.ErrNoRows), code == undefinedTable, code == undefinedColumn:
		return ownership, fmt.Errorf("%s holds no ledger: check the URL, or run hongbao migrate", db.Name)
	case err != nil:
		return ownership, fmt.Errorf("%s: %w", db.Name, err)
	case isOutdated:
		return ownership, fmt.Errorf("the migration of %s has not finished: run hongbao migrate", db.Name)
	case importing:
		return ownership, fmt.Errorf("%s holds an import that has not finished: run hongbao events import again, or use another database", db.Name)
	}
	return ownership, nil
}

func (s *Store) readOwnerships(ctx context.Context) ([]shardOwnership, error) {
	ownerships := make([]shardOwnership, len(s.databases))
	first := -1
	for i, db := range s.databases {
		var err error
		ownerships[i], err = db.readOwnership(ctx)
		if s.ignoreOutage(err) != nil {
			return nil, err
		}
		if err != nil {
			ownerships[i].isDown = true
			continue
		}
		if first < 0 {
			first = i
		}
		if ownerships[i].ledger != ownerships[first].ledger {
			return nil, fmt.Errorf("%s belongs to another ledger than %s", db.Name, s.databases[first].Name)
		}
		if duplicateIndex := slices.IndexFunc(ownerships[:i], func(ownership shardOwnership) bool { return ownership.id == ownerships[i].id }); duplicateIndex >= 0 {
			return nil, fmt.Errorf("%s and %s are the same database, or one is a copy of the other", s.databases[duplicateIndex].Name, db.Name)
		}
	}
	if first < 0 {
		return nil, errors.New("no database can be reached")
	}
	return ownerships, nil
}

// Check rejects databases of different ledgers, and a shard map that disagrees with their contents. It accepts a
// map that only lags behind a recorded move, so that a node can start at any time.
func (s *Store) Check(ctx context.Context) (err error) {
	// The databases are not read at one instant, so a move can show its shard in two, or in none.
	for range 3 {
		var ownerships []shardOwnership
		if ownerships, err = s.readOwnerships(ctx); err != nil {
			return err
		}
		if err = s.locateShards(ownerships); err == nil {
			return s.ForEachDatabase(func(db *Database) error { return s.ignoreOutage(db.refreshState(ctx)) })
		}
	}
	return err
}

func (s *Store) locateShards(ownerships []shardOwnership) error {
	for shard, mapped := range s.configuredDatabases {
		var owners []*Database
		for i, ownership := range ownerships {
			if slices.Contains(ownership.ownedShards, shard) {
				owners = append(owners, s.databases[i])
			}
		}
		for _, ownership := range ownerships {
			target := slices.IndexFunc(ownerships, func(other shardOwnership) bool { return !other.isDown && other.id == ownership.moveTargets[shard] })
			if len(owners) == 0 && target >= 0 {
				owners = append(owners, s.databases[target])
			}
		}
		ownership := ownerships[slices.Index(s.databases, mapped)]
		isAnyDown := slices.ContainsFunc(ownerships, func(other shardOwnership) bool { return other.isDown })
		switch {
		case len(owners) == 0 && (ownership.isDown || isAnyDown && slices.Contains(ownership.movedShards, shard)):
			continue // ReadHeads locates the shard when its database is back
		case len(owners) > 1:
			return fmt.Errorf("shard %d is in both %s and %s: one was restored from before a move", shard, owners[0].Name, owners[1].Name)
		case len(owners) == 0 && slices.Contains(ownership.movedShards, shard):
			return fmt.Errorf("shard %d has moved from %s to a database that the shard map lacks", shard, mapped.Name)
		case len(owners) == 0, owners[0] != mapped && !ownership.isDown && !slices.Contains(ownership.movedShards, shard):
			return fmt.Errorf("%s holds shards %s, but the shard map gives it shard %d", mapped.Name, FormatShards(ownership.ownedShards), shard)
		}
		s.currentDatabases[shard].Store(owners[0])
	}
	return nil
}
