package docs

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/commands"
	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/test/testenv"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

const (
	storagePagePath    = "docs/reference/storage.md"
	dictionaryFileName = "segment_dictionary.txt"
)

func readDictionary(t *testing.T) []byte {
	dictionary, err := os.ReadFile(filepath.Join(repositoryRoot, "eventstore", dictionaryFileName))
	require.NoError(t, err)
	return dictionary
}

// createWorkingDirectory returns a directory with the named code blocks of page, and the segment dictionary.
func createWorkingDirectory(t *testing.T, page document) string {
	directory := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(directory, dictionaryFileName), readDictionary(t), 0o600))
	for _, block := range page.blocks {
		if block.fileName != "" {
			require.NoError(t, os.WriteFile(filepath.Join(directory, block.fileName), []byte(block.text), 0o600))
		}
	}
	return directory
}

// runStorageExample runs the block of the storage page that decodes a ledger, and returns the decoded lines.
func runStorageExample(t *testing.T, postgresURL string) (lines string, err error) {
	page := readDocument(t, storagePagePath)
	examples := listExamples(page)
	index := slices.IndexFunc(examples, func(block codeBlock) bool { return strings.Contains(block.text, "python3 segments.py") })
	require.GreaterOrEqual(t, index, 0)
	directory := createWorkingDirectory(t, page)
	output, err := runBash(t, directory, scriptPrelude+"HONGBAO_POSTGRES_URL=$1\n"+examples[index].text, postgresURL)
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	decoded, err := os.ReadFile(filepath.Join(directory, "decoded.jsonl"))
	return string(decoded), err
}

func TestStoragePage_StatesDictionaryHash(t *testing.T) {
	t.Parallel()
	hash := sha256.Sum256(readDictionary(t))
	require.Contains(t, readDocument(t, storagePagePath).prose, hex.EncodeToString(hash[:]))
}

func TestStoragePage_DecoderMatchesExport(t *testing.T) {
	t.Parallel()
	cluster := testnode.New(t)
	node := cluster.StartNode()
	node.DepositFunds("yan", 888)
	const claimCount = 70 // more than one segment holds
	packetID := node.SendPacket(`小明🧧 "a/b" <\>`, "lucky", 100*claimCount, claimCount, testnode.M{"message": "恭喜发财\n🧧"})
	var requests []commands.ClaimRequest
	for i := range claimCount {
		requests = append(requests, commands.ClaimRequest{Packet: domain.PacketID(packetID), ClaimParams: domain.ClaimParams{User: domain.UserID(fmt.Sprint("用户", i))}})
	}
	testenv.WaitUntil(t, "every claim to commit", func() bool {
		results := node.Commands.ClaimShares(t.Context(), commands.Metadata{Actor: "test"}, requests...)
		return !slices.ContainsFunc(results, func(result commands.ClaimResult) bool { return result.Err != nil })
	})
	node.WaitForFinalPacket(packetID)
	require.NoError(t, node.Close())

	// A filter omits the trailer and the secrets.
	expected := cluster.RunCommand("events", "export", "--since", "2020-01-01").RequireExitCode(0)
	require.Greater(t, strings.Count(expected, "\n"), 6*claimCount)
	database := cluster.Store.Databases()[0]
	actual, err := runStorageExample(t, database.URL())
	require.NoError(t, err)
	require.Equal(t, expected, actual)

	// Imported segments have explicit ids instead of a seed.
	export := strings.NewReader(cluster.RunCommand("events", "export").RequireExitCode(0))
	importedURL := testenv.CreateDatabase(t)
	imported, err := eventstore.Open(eventstore.NewSingleDatabaseMap(importedURL))
	require.NoError(t, err)
	defer imported.Close()
	_, err = imported.Import(t.Context(), export, eventstore.ImportOptions{
		Visit:    func(*eventstore.Event, int64) error { return nil },
		OnLoaded: func(context.Context) error { return nil },
	})
	require.NoError(t, err)
	actual, err = runStorageExample(t, importedURL)
	require.NoError(t, err)
	require.Equal(t, expected, actual)

	_, err = testenv.GetPool(imported.Databases()[0]).Exec(t.Context(), `SET LOCAL session_replication_role = replica; UPDATE segments SET hash = sha256(hash)`)
	require.NoError(t, err)
	_, err = runStorageExample(t, importedURL)
	require.ErrorContains(t, err, "the hash does not match the events")
}
