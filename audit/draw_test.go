package audit_test

import (
	"encoding/hex"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/hongbao-ledger/hongbao/audit"
	"github.com/hongbao-ledger/hongbao/domain"
)

func TestRecomputeDraw_MatchesPublishedVector(t *testing.T) {
	page, err := os.ReadFile("../docs/finance/auditing.md")
	require.NoError(t, err)
	var seed domain.Seed
	_, err = hex.Decode(seed[:], regexp.MustCompile("seed: `(\\w{64})`").FindSubmatch(page)[1])
	require.NoError(t, err)
	require.Contains(t, string(page), "seed_hash: `"+seed.Hash()+"`")
	var rows int
	for line := range strings.Lines(string(page)) {
		var n, amount, shares, maxShare, share int64
		if _, err := fmt.Sscanf(line, "| %d | %d | %d | %d | %d |", &n, &amount, &shares, &maxShare, &share); err == nil {
			require.Equal(t, share, audit.RecomputeDraw(seed, n, amount, shares, maxShare), line)
			require.Equal(t, share, seed.Draw(n, amount, shares, maxShare), line)
			rows++
		}
	}
	require.Equal(t, 8, rows)
}

func TestRecomputeDraw_MatchesDomainDraw(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seed := domain.Seed(rapid.SliceOfN(rapid.Byte(), 32, 32).Draw(t, "seed"))
		shares, maxShare := rapid.Int64Range(1, domain.MaxCount).Draw(t, "shares"), rapid.Int64Range(1, domain.MaxAmount).Draw(t, "max")
		amount := rapid.Int64Range(shares, shares*min(maxShare, domain.MaxAmount/shares)).Draw(t, "amount")
		n := rapid.Int64Min(1).Draw(t, "n")
		require.Equal(t, seed.Draw(n, amount, shares, maxShare), audit.RecomputeDraw(seed, n, amount, shares, maxShare))
	})
}
