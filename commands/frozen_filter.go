package commands

import (
	"context"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/internal/loop"
)

const (
	// frozenFilterWordCount is 1 MiB. With a million frozen accounts, about 3% of other accounts are false positives.
	frozenFilterWordCount = 1 << 17
	freezePollInterval    = 500 * time.Millisecond
	freezePageSize        = 256 // events per shard and query
)

// A frozenFilter is a Bloom filter of the accounts that were ever frozen. It is safe for concurrent use.
type frozenFilter struct {
	words [frozenFilterWordCount]atomic.Uint64
}

var frozenFilterSeed = maphash.MakeSeed()

func (f *frozenFilter) locateBits(user domain.UserID) (word *atomic.Uint64, mask uint64) {
	hash := maphash.String(frozenFilterSeed, string(user))
	return &f.words[hash>>32%frozenFilterWordCount], computeBloomMask(hash)
}

func (f *frozenFilter) add(user domain.UserID) {
	word, mask := f.locateBits(user)
	word.Or(mask)
}

func (f *frozenFilter) mayContain(user domain.UserID) bool {
	word, mask := f.locateBits(user)
	return word.Load()&mask == mask
}

// A freezePoller adds one database's account.frozen events to a filter. It is not safe for concurrent use.
type freezePoller struct {
	db          *eventstore.Database
	filter      *frozenFilter
	errorLogger loop.ThrottledErrorLogger
	cursors     [domain.Shards]eventstore.Cursor // the last event read from each shard
}

// pollFreezes reads all new events. After an error, the next call continues from the same cursors.
func (p *freezePoller) pollFreezes(ctx context.Context) {
	for {
		hasMore, err := p.readPage(ctx)
		if p.errorLogger.LogError(ctx, err) || !hasMore {
			return
		}
	}
}

func (p *freezePoller) readPage(ctx context.Context) (hasMore bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, accountReadTimeout)
	defer cancel()
	shards, previous := p.db.Shards(), p.cursors
	freezes, err := p.db.ListFreezes(ctx, shards, &previous, freezePageSize)
	if err != nil {
		return false, err
	}
	var rowCounts [domain.Shards]int
	var cursorFound [domain.Shards]bool
	for _, freeze := range freezes {
		p.filter.add(freeze.User)
		p.cursors[freeze.Shard] = freeze.Cursor
		rowCounts[freeze.Shard]++
		if freeze.Cursor == previous[freeze.Shard] {
			cursorFound[freeze.Shard] = true
		}
	}
	for _, shard := range shards {
		// After a restore or a failover that lost the cursor's event, new events can have lower positions.
		isCursorLost := previous[shard].Position > 0 && !cursorFound[shard]
		if isCursorLost {
			p.cursors[shard] = eventstore.Cursor{}
		}
		hasMore = hasMore || isCursorLost || rowCounts[shard] == freezePageSize
	}
	return hasMore, nil
}
