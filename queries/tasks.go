package queries

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
	"github.com/hongbao-ledger/hongbao/sagas"
)

// TaskStuck is the TaskInfo.State of a waiting task whose last attempt failed. The other states are those of eventstore.
const TaskStuck = "stuck"

const taskQueryTimeout = 5 * time.Second

// TaskInfo is a task, a claim's payout or a parked Kafka record, as operators see it.
type TaskInfo struct {
	ID          string    `json:"id"`
	Kind        string    `json:"kind"`
	State       string    `json:"state"`
	Attempts    int       `json:"attempts"`
	Cause       string    `json:"cause"`
	CreatedAt   time.Time `json:"created_at"`
	NextAttempt time.Time `json:"next_attempt_at,omitzero"`
	Trace       string    `json:"trace_id,omitzero"`
	// Only GetTask sets these fields.
	Payload jsontext.Value      `json:"payload,omitzero"`
	Events  []*eventstore.Event `json:"events,omitzero"`

	Shard int `json:"-"`
}

// A TaskFilter selects one page of the stuck or parked tasks. An empty field matches all.
type TaskFilter struct {
	State, Kind, Cursor string
	Limit               int // at least 1
}

const maxTaskIDLength = 512

var errTaskNotFound = domain.ErrNotFound.WithDetailf("no task, claim or parked record has this id")

// ListTasks returns a page in order of id, and the cursor of the next page if there is one.
func ListTasks(ctx context.Context, store *eventstore.Store, filter TaskFilter) (page []*TaskInfo, next string, err error) {
	states, isValidState := map[string][]string{"": {eventstore.TaskWaiting, eventstore.TaskParked}, TaskStuck: {eventstore.TaskWaiting}, eventstore.TaskParked: {eventstore.TaskParked}}[filter.State]
	after, err := base64.RawURLEncoding.DecodeString(filter.Cursor)
	kinds := sagas.TaskKinds
	switch {
	case !isValidState:
		return nil, "", domain.ErrInvalid.WithDetailf("state must be %s or %s", TaskStuck, eventstore.TaskParked)
	case err != nil || domain.CheckText("cursor", string(after), maxTaskIDLength) != nil:
		return nil, "", errCursor
	case slices.Contains(sagas.TaskKinds, filter.Kind), filter.Kind == eventstore.DeadLetterKind:
		kinds = []string{filter.Kind}
	case filter.Kind != "":
		return nil, "", domain.ErrInvalid.WithDetailf("kind must be one of %s, %s", strings.Join(sagas.TaskKinds, ", "), eventstore.DeadLetterKind)
	}
	query := eventstore.FailingTaskQuery{
		States: states, Kinds: kinds, AfterKey: string(after), Limit: filter.Limit + 1,
		IncludeDeadLetters: filter.State != TaskStuck && (filter.Kind == "" || filter.Kind == eventstore.DeadLetterKind),
	}
	ctx, cancel := context.WithTimeout(ctx, taskQueryTimeout)
	defer cancel()
	page, err = collectTasks(store, func(db *eventstore.Database) ([]eventstore.TaskRow, error) { return db.ListFailingTasks(ctx, query) })
	slices.SortFunc(page, func(a, b *TaskInfo) int { return cmp.Compare(a.ID, b.ID) })
	if len(page) > filter.Limit {
		page = page[:filter.Limit]
		next = base64.RawURLEncoding.EncodeToString([]byte(page[filter.Limit-1].ID))
	}
	return page, next, err
}

// collectTasks calls readRows on every database, and merges the results.
func collectTasks(store *eventstore.Store, readRows func(*eventstore.Database) ([]eventstore.TaskRow, error)) ([]*TaskInfo, error) {
	var mu sync.Mutex
	var tasks []*TaskInfo
	err := store.ForEachDatabase(func(db *eventstore.Database) error {
		rows, err := readRows(db)
		mu.Lock()
		defer mu.Unlock()
		for _, row := range rows {
			tasks = append(tasks, newTaskInfo(row))
		}
		return err
	})
	return tasks, WrapStoreError(err)
}

func newTaskInfo(row eventstore.TaskRow) *TaskInfo {
	info := &TaskInfo{
		ID: row.Key, Kind: row.Kind, State: row.State, Attempts: row.Attempts, Cause: row.Cause,
		CreatedAt: row.CreatedAt.UTC(), Trace: row.Trace, Shard: row.Shard,
	}
	if row.State == eventstore.TaskWaiting {
		info.NextAttempt = row.DueAt.UTC()
		if row.Cause != "" {
			info.State = TaskStuck
		}
	}
	// An invalid payload may be why the task is stuck, and must not prevent showing the task.
	if jsontext.Value(row.Payload).IsValid() {
		info.Payload = row.Payload
	}
	return info
}

// GetTask returns one task, with the events of its claim if it has one. Every claim's payout has the id
// payout/PACKET/USER, even if it was never stored as a task.
func GetTask(ctx context.Context, store *eventstore.Store, id string) (*TaskInfo, error) {
	if err := domain.CheckName("id", id, maxTaskIDLength); err != nil {
		return nil, err
	}
	queryCtx, cancel := context.WithTimeout(ctx, taskQueryTimeout)
	defer cancel()
	found, err := collectTasks(store, func(db *eventstore.Database) ([]eventstore.TaskRow, error) { return db.FindTaskRows(queryCtx, id) })
	if err != nil {
		return nil, err
	}
	info := &TaskInfo{ID: id}
	if len(found) > 0 {
		info = found[0]
	}
	if info.Events, err = readClaimEvents(ctx, store, info.getClaim()); err != nil {
		return nil, WrapStoreError(err)
	}
	if len(found) > 0 {
		return info, nil
	}
	claimed := info.FindEvent(domain.ShareClaimed{})
	if claimed == nil || !strings.HasPrefix(id, sagas.KindPayout+"/") {
		return nil, errTaskNotFound
	}
	info.Kind = sagas.KindPayout
	info.State = eventstore.TaskWaiting
	info.CreatedAt = claimed.At
	info.Trace = claimed.Trace
	info.Shard = claimed.Shard
	if info.FindEvent(domain.ClaimPaid{}) != nil || info.FindEvent(domain.ClaimReversed{}) != nil {
		info.State = eventstore.TaskDone
	}
	return info, nil
}

// getClaim returns the claim that the task belongs to, or the zero value.
func (t *TaskInfo) getClaim() domain.Share {
	var message struct {
		Data domain.Share `json:"data"`
	}
	if t.Kind == sagas.KindWebhook && json.Unmarshal(t.Payload, &message) == nil {
		return message.Data
	}
	if parts := strings.SplitN(t.ID, "/", 3); len(parts) == 3 && parts[0] != eventstore.DeadLetterKind {
		return domain.Share{Packet: domain.PacketID(parts[1]), User: domain.UserID(parts[2])}
	}
	return domain.Share{}
}

// FindEvent returns the event of the task's claim that has the type of eventType, or nil.
func (t *TaskInfo) FindEvent(eventType domain.Event) *eventstore.Event {
	for _, e := range t.Events {
		if e.Type == eventType.Type() {
			return e
		}
	}
	return nil
}

// readClaimEvents returns the packet's and the winner's events of a claim, in time order.
func readClaimEvents(ctx context.Context, store *eventstore.Store, claim domain.Share) (events []*eventstore.Event, err error) {
	if isValid := errors.Join(claim.Packet.Check("packet"), claim.User.Check("user")) == nil; !isValid {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, taskQueryTimeout)
	defer cancel()
	for key, shard := range map[string]int{eventstore.FormatClaimKey(claim.Packet, claim.User): claim.Packet.Shard(), eventstore.FormatPayoutKey(claim.Packet, claim.User): claim.User.Shard()} {
		load := eventstore.Load{Keys: []string{key}}
		if err := store.GetShardDatabase(shard).Load(ctx, []int{shard}, &load); err != nil {
			return nil, err
		}
		events = append(events, load.EventsByKey[key]...)
	}
	slices.SortFunc(events, func(a, b *eventstore.Event) int { return a.At.Compare(b.At) })
	return events, nil
}
