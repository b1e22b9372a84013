package queries

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/hongbao-ledger/hongbao/domain"
)

// A ConsistencyToken maps shards to the minimum position that a read must reflect.
type ConsistencyToken map[int]int64

var errToken = domain.ErrInvalid.WithDetailf("Consistency-Token must be one or more tokens from earlier responses, joined by commas")

// ParseConsistencyToken parses comma-separated "shard.position" pairs. Empty text sets no constraint.
func ParseConsistencyToken(text string) (ConsistencyToken, error) {
	if text == "" {
		return nil, nil
	}
	token := ConsistencyToken{}
	for part := range strings.SplitSeq(text, ",") {
		shard, position, ok := parsePair(strings.TrimSpace(part))
		if !ok || shard >= domain.Shards {
			return nil, errToken
		}
		token[int(shard)] = max(token[int(shard)], position)
	}
	return token, nil
}

func (t ConsistencyToken) String() string {
	var parts []string
	for _, shard := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, FormatPair(int64(shard), t[shard]))
	}
	return strings.Join(parts, ",")
}

// FormatPair formats two numbers as "a.b", the syntax of tokens and page cursors.
func FormatPair(a, b int64) string {
	text := strconv.AppendInt(make([]byte, 0, 40), a, 10)
	return string(strconv.AppendInt(append(text, '.'), b, 10))
}

func parsePair(text string) (a, b int64, ok bool) {
	first, second, _ := strings.Cut(text, ".")
	x, errA := strconv.ParseUint(first, 10, 62)
	y, errB := strconv.ParseUint(second, 10, 62)
	return int64(x), int64(y), errA == nil && errB == nil
}
