package eventstore

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"time"

	"github.com/hongbao-ledger/hongbao/domain"
)

// An upcaster converts an event's data and after from one schema version to the next.
type upcaster func(data, after jsontext.Value) (nextData, nextAfter jsontext.Value, err error)

// upcasters has, for each event type, the conversion from schema 1 to 2, from 2 to 3, and so on.
// A type without an entry is at schema 1.
var upcasters = map[string][]upcaster{
	domain.WithdrawalRequested{}.Type(): {upcastWithdrawalV1},
	domain.WithdrawalBatched{}.Type():   {upcastWithdrawalV1},
	domain.WithdrawalSubmitted{}.Type(): {upcastWithdrawalV1},
	domain.WithdrawalPaid{}.Type():      {upcastWithdrawalV1},
	domain.WithdrawalFailed{}.Type():    {upcastWithdrawalV1},
	domain.DestinationSaved{}.Type():    {upcastDestinationSavedV1},
}

// GetCurrentSchema returns the schema version that this build writes for eventType. It reads all
// versions from 1 up to that one.
func GetCurrentSchema(eventType string) int { return 1 + len(upcasters[eventType]) }

// Upcast returns the event's data and after in the current schema of its type. The event itself,
// whose bytes the hash covers, does not change.
func (e *Event) Upcast() (data, after jsontext.Value, err error) {
	chain := upcasters[e.Type]
	if e.Schema < 1 || e.Schema > 1+len(chain) {
		return nil, nil, fmt.Errorf("shard %d position %d: unknown schema version %d of %s: upgrade hongbao", e.Shard, e.Position, e.Schema, e.Type)
	}
	data, after = e.Data, e.StateAfter
	for _, upcast := range chain[e.Schema-1:] {
		data, after, err = upcast(data, after)
		if err != nil {
			return nil, nil, fmt.Errorf("shard %d position %d: upcast %s from schema %d: %w", e.Shard, e.Position, e.Type, e.Schema, err)
		}
	}
	return data, after, nil
}

// upcastWithdrawalV1 masks the destination, derives requested_at from the id, and removes
// request_hash, against which guesses of the account number could be tested.
func upcastWithdrawalV1(data, after jsontext.Value) (jsontext.Value, jsontext.Value, error) {
	var v1 struct {
		ID domain.WithdrawalID `json:"withdrawal_id"`
		domain.Destination
		RequestHash string                    `json:"request_hash"`
		Other       map[string]jsontext.Value `json:",embed"`
	}
	if err := json.Unmarshal(data, &v1); err != nil {
		return nil, nil, err
	}
	delete(v1.Other, "destination_ref")
	delete(v1.Other, "requested_at")
	serial, _ := v1.ID.Serial()
	data, err := json.Marshal(&struct {
		ID domain.WithdrawalID `json:"withdrawal_id"`
		domain.MaskedDestination
		RequestedAt time.Time                 `json:"requested_at"`
		Other       map[string]jsontext.Value `json:",embed"`
	}{v1.ID, v1.Mask(), domain.GetSerialTime(serial), v1.Other}, storageJSONOptions)
	return data, after, err
}

// upcastDestinationSavedV1 masks the destination in the payload and in the stream's state.
func upcastDestinationSavedV1(data, after jsontext.Value) (jsontext.Value, jsontext.Value, error) {
	var payload struct {
		User domain.UserID `json:"user_id"`
		domain.Destination
	}
	var state domain.Destination
	if err := errors.Join(json.Unmarshal(data, &payload), json.Unmarshal(after, &state)); err != nil {
		return nil, nil, err
	}
	data, dataErr := json.Marshal(domain.DestinationSaved{User: payload.User, MaskedDestination: payload.Mask()}, storageJSONOptions)
	after, afterErr := json.Marshal(state.Mask(), storageJSONOptions)
	return data, after, errors.Join(dataErr, afterErr)
}

// DecodeV1Destination returns the clear destination in the data of a schema 1 withdrawal or
// destination.saved event. It is the zero value for any later schema.
func (e *Event) DecodeV1Destination() (destination domain.Destination, err error) {
	if e.Schema == 1 {
		err = json.Unmarshal(e.Data, &destination)
	}
	return destination, err
}
