package upgrade_test

import (
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/test/faultproxy"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

const (
	isConvertingSQL = `SELECT to_regclass('unconverted_events') IS NOT NULL`
	// storageDigestSQL covers every row of segments and event_pointers.
	storageDigestSQL = `SELECT (SELECT md5(string_agg(s::text, '' ORDER BY shard, position)) FROM segments s) ||
		(SELECT md5(string_agg(p::text, '' ORDER BY name, ordinal)) FROM event_pointers p)`
	undefinedTableCode = "42P01"
)

func connectPostgres(t *testing.T, databaseURL string) *pgx.Conn {
	conn, err := pgx.Connect(t.Context(), databaseURL)
	require.NoError(t, err)
	return conn
}

func queryValue[T any](t *testing.T, databaseURL, sql string) (value T) {
	conn := connectPostgres(t, databaseURL)
	defer func() { require.NoError(t, conn.Close(t.Context())) }()
	require.NoError(t, conn.QueryRow(t.Context(), sql).Scan(&value))
	return value
}

func TestConversion_ResumesAfterKill(t *testing.T) {
	for _, f := range []fixture{oneDatabase, twoDatabases} {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			uninterrupted, interrupted := &upgradedLedger{fixture: f}, &upgradedLedger{fixture: f}
			uninterrupted.openFixture(t)
			uninterrupted.runCommand("migrate")
			interrupted.openFixture(t)
			databaseURL := interrupted.databaseURLs[0]
			countUnconvertedEvents := func() int {
				return queryValue[int](t, databaseURL, `SELECT (SELECT count(*) FROM unconverted_events) - coalesce(sum(event_count), 0) FROM segments`)
			}

			// One shard's insert stalls, and the other worker continues.
			interrupted.killMigration(faultproxy.SegmentPattern, `SELECT EXISTS (SELECT FROM segments)`)
			require.Positive(t, countUnconvertedEvents())
			requireReleasedStatementsFail(t, databaseURL)

			interrupted.killMigration("DROP TABLE unconverted_events", isConvertingSQL)
			require.Zero(t, countUnconvertedEvents())

			interrupted.runCommand("migrate")
			for i, databaseURL := range interrupted.databaseURLs {
				require.False(t, queryValue[bool](t, databaseURL, isConvertingSQL))
				require.Equal(t, queryValue[string](t, uninterrupted.databaseURLs[i], storageDigestSQL), queryValue[string](t, databaseURL, storageDigestSQL))
				requireReleasedStatementsFail(t, databaseURL)
			}
			require.Equal(t, uninterrupted.exportEventLines(), interrupted.exportEventLines())
			interrupted.checkStoredEvents()
		})
	}
}

// killMigration runs "migrate", and stalls its first request to the first database that contains pattern. It kills
// the process once conditionSQL is true in that database.
func (d *deployment) killMigration(pattern, conditionSQL string) {
	proxiedURL, err := url.Parse(d.databaseURLs[0])
	require.NoError(d.t, err)
	proxy, err := faultproxy.Start(proxiedURL.Host)
	require.NoError(d.t, err)
	defer func() { require.NoError(d.t, proxy.Close()) }()
	proxiedURL.Host = proxy.Addr()
	stalled := proxy.StallConnection([]byte(pattern))

	env := slices.Concat(d.env, []string{"HONGBAO_POSTGRES_URL=" + proxiedURL.String()})
	process := testnode.SpawnProgram(d.t, d.binary, env, "migrate")
	testenv.WaitUntil(d.t, "the migration to stall", func() bool {
		require.False(d.t, process.HasExited(), "migrate exited: %s", &process.Stderr)
		select {
		case <-stalled:
			return queryValue[bool](d.t, d.databaseURLs[0], conditionSQL)
		default:
			return false
		}
	})
	process.Signal(syscall.SIGKILL).Wait()
}

// requireReleasedStatementsFail runs the kinds of statement with which the release reads and appends events.
func requireReleasedStatementsFail(t *testing.T, databaseURL string) {
	conn := connectPostgres(t, databaseURL)
	defer func() { require.NoError(t, conn.Close(t.Context())) }()
	for _, sql := range []string{
		`SELECT position FROM events WHERE stream = 'account/ann' ORDER BY version DESC LIMIT 1`,
		`COPY events FROM STDIN (FORMAT binary)`,
	} {
		_, err := conn.PgConn().CopyFrom(t.Context(), strings.NewReader(""), sql)
		var postgresErr *pgconn.PgError
		require.ErrorAs(t, err, &postgresErr, sql)
		require.Equal(t, undefinedTableCode, postgresErr.Code, sql)
	}
}
