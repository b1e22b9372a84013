package client

import (
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
)

const tokenHeader = "Consistency-Token"

// shardPositions are the highest log position in each shard that this client has written or observed.
type shardPositions [64]atomic.Uint64

// ConsistencyToken returns a token that covers every write that this Client has made or observed. Pass it to
// Observe in another process, so that its reads see those writes too.
func (c *Client) ConsistencyToken() string {
	var text []byte
	for shard := range c.observedPositions {
		if position := c.observedPositions[shard].Load(); position > 0 {
			text = strconv.AppendUint(append(strconv.AppendInt(append(text, ','), int64(shard), 10), '.'), position, 10)
		}
	}
	return strings.TrimPrefix(string(text), ",")
}

// Observe makes later reads see the writes that token covers.
func (c *Client) Observe(token string) error {
	for part := range strings.FieldsFuncSeq(token, func(r rune) bool { return r == ',' || r == ' ' }) {
		shardText, positionText, _ := strings.Cut(part, ".")
		shard, errShard := strconv.ParseUint(shardText, 10, 6)
		position, errPosition := strconv.ParseUint(positionText, 10, 62)
		if errShard != nil || errPosition != nil {
			return errors.New("hongbao: this is not a consistency token")
		}
		for observed := &c.observedPositions[shard]; ; {
			if old := observed.Load(); old >= position || observed.CompareAndSwap(old, position) {
				break
			}
		}
	}
	return nil
}
