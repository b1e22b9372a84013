package loadshed

import (
	"context"
	"fmt"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

// An override is stored only as an event on the operator stream of OverrideShard.
const (
	OverrideShard    = 0
	overrideAction   = "degradation.set"
	overrideFormat   = "L%d=%s"
	overridePageSize = 1000
)

// NewOverrideEvent returns the event that sets the mode of a level on every node.
func NewOverrideEvent(l Level, mode Mode, reason string) (domain.OperatorActed, error) {
	return domain.OperatorActed{Action: overrideAction, Target: fmt.Sprintf(overrideFormat, l, mode), Reason: reason}, validateOverride(l, mode)
}

func validateOverride(l Level, mode Mode) error {
	switch {
	case l < 1 || int(l) > Levels:
		return domain.ErrInvalid.WithDetailf("level must be 1, 2 or 3")
	case mode != Auto && mode != On && mode != Off:
		return domain.ErrInvalid.WithDetailf("mode must be auto, on or off")
	}
	return nil
}

// LoadOverrides applies the overrides recorded since the last call. Each page starts with the last
// event read, to detect a restore that removed it.
func (c *Controller) LoadOverrides(ctx context.Context) error {
	c.overridesMutex.Lock()
	defer c.overridesMutex.Unlock()
	modes := map[Level]Mode{}
	defer func() {
		for l, mode := range modes {
			c.getLevel(l).setMode(mode)
		}
	}()
	for {
		page := eventstore.StreamPageQuery{Shard: OverrideShard, Stream: eventstore.FormatOperatorStream(OverrideShard), Limit: overridePageSize}
		if c.lastOperatorEvent != nil {
			page.From = c.lastOperatorEvent.Version - 1
		}
		events, err := c.deps.Store.ReadPage(ctx, page)
		if err != nil {
			return err
		}
		hasMore := len(events) == overridePageSize
		if c.lastOperatorEvent != nil {
			if len(events) == 0 || events[0].Hash != c.lastOperatorEvent.Hash {
				c.lastOperatorEvent, modes = nil, map[Level]Mode{ShedReads: Auto, BypassRedis: Auto, ThrottleAdmission: Auto}
				continue
			}
			events = events[1:]
		}
		for _, e := range events {
			c.lastOperatorEvent = e
			if l, mode, ok := parseOverride(e); ok {
				modes[l] = mode
			}
		}
		if !hasMore {
			return nil
		}
	}
}

func parseOverride(e *eventstore.Event) (l Level, mode Mode, ok bool) {
	action, err := eventstore.DecodePayloadAs[domain.OperatorActed](e)
	if err != nil || action.Action != overrideAction {
		return 0, "", false
	}
	_, err = fmt.Sscanf(action.Target, overrideFormat, &l, &mode)
	return l, mode, err == nil && validateOverride(l, mode) == nil
}
