package eventstore

import (
	"encoding/json/v2"
	"fmt"
	"reflect"

	"github.com/hongbao-ledger/hongbao/domain"
)

var storageJSONOptions = json.Deterministic(true)

// Encode sets the event's Type, Schema, Data and StateAfter.
func (e *Event) Encode(payload domain.Event, after any) (err error) {
	e.Type = payload.Type()
	e.Schema = GetCurrentSchema(payload.Type())
	e.payload = payload
	if e.Data, err = json.Marshal(payload, storageJSONOptions); err != nil {
		return err
	}
	e.StateAfter, err = json.Marshal(after, storageJSONOptions)
	return err
}

// DecodePayload decodes the event's data into its domain type, upcasting it from an older schema.
func (e *Event) DecodePayload() (domain.Event, error) {
	if e.payload != nil {
		return e.payload, nil
	}
	prototype := domain.GetDescriptor(e.Type).Prototype
	if prototype == nil {
		return nil, fmt.Errorf("shard %d position %d: unknown event type %q: upgrade hongbao", e.Shard, e.Position, e.Type)
	}
	payload := reflect.New(reflect.TypeOf(prototype))
	if err := e.DecodeData(payload.Interface()); err != nil {
		return nil, err
	}
	return payload.Elem().Interface().(domain.Event), nil
}

// DecodeState reads the stream's state after the event into state.
func (e *Event) DecodeState(state any) error {
	_, after, err := e.Upcast()
	if err != nil {
		return err
	}
	return e.unmarshal(after, state)
}

// DecodeData decodes the payload fields that target declares, whatever the event's type is.
func (e *Event) DecodeData(target any) error {
	data, _, err := e.Upcast()
	if err != nil {
		return err
	}
	return e.unmarshal(data, target)
}

func (e *Event) unmarshal(text []byte, target any) error {
	if err := json.Unmarshal(text, target); err != nil {
		return fmt.Errorf("shard %d position %d: %w", e.Shard, e.Position, err)
	}
	return nil
}

// DecodePacketState builds a packet's state from the first and the last event of its stream.
func DecodePacketState(first, last *Event) (state domain.PacketState, err error) {
	if err = first.DecodeData(&state.Sent); err == nil {
		err = last.DecodeState(&state.Counters)
	}
	return state, err
}

// DecodeHistory decodes the events of one key.
func DecodeHistory(events []*Event) (domain.History, error) {
	history := make(domain.History, len(events))
	for i, e := range events {
		var err error
		if history[i], err = e.DecodePayload(); err != nil {
			return nil, err
		}
	}
	return history, nil
}

// DecodePacket returns the packet aggregate: the result of DecodePacketState, with the packet's secret.
func DecodePacket(first, last *Event) (*domain.Packet, error) {
	if first == nil || len(first.Secret) != len(domain.Secret{}) {
		return nil, fmt.Errorf("%s has lost its first event or its secret", last.Stream)
	}
	state, err := DecodePacketState(first, last)
	if err != nil {
		return nil, err
	}
	secret := domain.Secret(first.Secret)
	if secret.Seed().Hash() != state.Sent.SeedHash { // the hash chain does not cover the secret itself
		return nil, fmt.Errorf("shard %d position %d: the secret of %s does not match its seed_hash", first.Shard, first.Position, first.Stream)
	}
	return domain.NewPacket(state, secret), nil
}

// DecodePayloadAs decodes the data of an event whose type the caller has checked.
func DecodePayloadAs[E domain.Event](e *Event) (_ E, err error) {
	if cached, ok := e.payload.(E); ok {
		return cached, nil
	}
	decoded := new(E)
	err = e.DecodeData(decoded)
	return *decoded, err
}
