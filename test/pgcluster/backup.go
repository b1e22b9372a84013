package pgcluster

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

// Backup is a physical base backup with the WAL that makes it consistent. It can be restored many times.
type Backup struct{ directory string }

// Remove deletes the backup's files.
func (b Backup) Remove() error { return os.RemoveAll(b.directory) }

// TakeBaseBackup runs pg_basebackup on the primary.
func (c *Cluster) TakeBaseBackup(ctx context.Context) (Backup, error) {
	backup := Backup{directory: filepath.Join(c.directory, c.generateName("backup"))}
	return backup, c.primary.writeBaseBackup(ctx, backup.directory)
}

func (s *Server) writeBaseBackup(ctx context.Context, outputDirectory string) error {
	return s.runProgram(ctx, "pg_basebackup", "--dbname", s.URL, "--pgdata", outputDirectory,
		"--checkpoint=fast", "--wal-method=fetch", "--no-sync", "--no-manifest")
}

// CreateRestorePoint creates a named restore point on the primary, and returns its name when the
// WAL up to it is in the archive.
func (c *Cluster) CreateRestorePoint(ctx context.Context) (string, error) {
	name := c.generateName("restore_point")
	segment, err := c.primary.queryText(ctx, fmt.Sprintf("SELECT pg_walfile_name(pg_create_restore_point('%s'))", name))
	if err != nil {
		return "", err
	}
	if err := c.primary.executeSQL(ctx, "SELECT pg_switch_wal()"); err != nil {
		return "", err
	}
	return name, c.primary.waitUntil(ctx, "(pg_stat_file($1, true)).size IS NOT NULL", "pg_wal/archive_status/"+segment+".done")
}

// RestoreToPoint starts a new server by point-in-time recovery from backup and the archived WAL. It
// ends recovery at restorePoint, which must have been created after the backup and on the same
// timeline, and accepts writes on a new timeline. The primary and the stable address are not changed.
func (c *Cluster) RestoreToPoint(ctx context.Context, backup Backup, restorePoint string) (*Server, error) {
	configuration := fmt.Sprintf(`restore_command = '%s'
recovery_target_name = '%s'
recovery_target_timeline = 'current'
recovery_target_action = 'promote'
`, restoreCommand, restorePoint)
	server, err := c.restoreBackup(ctx, backup, configuration, "recovery.signal")
	if err != nil {
		return nil, err
	}
	return server, server.waitUntil(ctx, "NOT pg_is_in_recovery()")
}

// RestoreCopy starts a new server on a plain copy of backup, as after a restore of a disk snapshot:
// the system identifier and the timeline stay the same. The primary and the stable address are not changed.
func (c *Cluster) RestoreCopy(ctx context.Context, backup Backup) (*Server, error) {
	return c.restoreBackup(ctx, backup, "", "")
}

func (c *Cluster) restoreBackup(ctx context.Context, backup Backup, configuration, signalFile string) (*Server, error) {
	server := c.addServer("restored")
	if err := os.CopyFS(server.getDataDirectory(), os.DirFS(backup.directory)); err != nil {
		return nil, fmt.Errorf("copy the backup %s: %w", backup.directory, err)
	}
	return server, server.startFromCopy(ctx, configuration, signalFile)
}

// Dump is the output of pg_dump for one database.
type Dump struct{ path string }

// DumpDatabase runs pg_dump on the primary's database "hongbao".
func (c *Cluster) DumpDatabase(ctx context.Context) (Dump, error) {
	dump := Dump{path: filepath.Join(c.directory, c.generateName("dump"))}
	return dump, c.primary.runProgram(ctx, "pg_dump", "--dbname", c.primary.URL, "--format=custom", "--no-sync", "--file", dump.path)
}

// RestoreDump runs pg_restore into a new database on the server, which may belong to another cluster,
// and returns the direct URL of that database.
func (s *Server) RestoreDump(ctx context.Context, dump Dump) (string, error) {
	database := s.cluster.generateName("restored")
	if err := s.executeSQL(ctx, "CREATE DATABASE "+database); err != nil {
		return "", err
	}
	databaseURL := s.GetDatabaseURL(database)
	return databaseURL, s.runProgram(ctx, "pg_restore", "--dbname", databaseURL, "--single-transaction", dump.path)
}
