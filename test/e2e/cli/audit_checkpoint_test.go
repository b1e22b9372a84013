package cli_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/test/testnode"
)

func TestCheckpoint_AcceptsReencodedFiles(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "key")
	require.NoError(t, audit.GenerateKey(path))
	private, err := audit.ReadPrivateKey(path)
	require.NoError(t, err)
	pem, err := os.ReadFile(path + ".pub")
	require.NoError(t, err)
	public, err := audit.ReadPublicKey(writeTempFile(t, "\ufeff"+string(pem)))
	require.NoError(t, err)

	signed, err := audit.SignCheckpoint(t.Context(), testnode.New(t).Store, private)
	require.NoError(t, err)
	signed.MadeAt = signed.MadeAt.In(time.FixedZone("", 8*3600))
	text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(signed.Text())
	require.NoError(t, err)
	read, err := audit.ReadCheckpoints(writeTempFile(t, string(text)), public)
	require.NoError(t, err)
	require.Equal(t, signed.Root, read[0].Root)
}
